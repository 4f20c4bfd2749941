"""From a table's columns to transitions."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leadline.data.columns import MAX_MAGNITUDE, MIN_ROWS
from leadline.data.formula import Formula, find, plain
from leadline.data.reading import Contents, Reading
from leadline.data.schema import Array
from leadline.data.tables.base import EPISODE, TIME, Table
from leadline.data.tables.order import arrange
from leadline.data.tables.parquet import ParquetTable
from leadline.data.tables.text import TextTable
from leadline.errors import InputError
from leadline.extras import needs_extra

with needs_extra("tables", "Reading a table"):
    import duckdb

LEROBOT = {"observations": ("observation.state",), "actions": ("action",), "episode": "episode_index"}


def read(path: Path, reading: Reading, parquet: bool) -> Contents:
    """`path` is a file, or a folder of Parquet files such as a LeRobot dataset."""
    try:
        if not parquet:
            return _contents(TextTable(path, reading), reading)
        folder = path / "data" if (path / "meta").is_dir() else path
        table = ParquetTable(sorted(folder.rglob("*.parquet")) if path.is_dir() else [path], reading)
        return _contents(table, _with_lists(table, reading))
    except UnicodeDecodeError as error:
        raise InputError("It is not UTF-8 text, HDF5, npz or Parquet. Save a table as CSV UTF-8.") from error
    except (duckdb.Error, csv.Error) as error:
        raise InputError(f"It cannot be read as a table: {' '.join(str(error).splitlines()[:3])}") from error


def _with_lists(table: ParquetTable, reading: Reading) -> Reading:
    """Fill in LeRobot's usual columns, and let a list's name stand for all of its parts."""
    if {"observation.state", "action", "episode_index"} <= table.types.keys():
        usual: dict[str, Any] = LEROBOT | ({"reward": "next.reward"} if "next.reward" in table.types else {})
        reading = Reading(**usual | reading.given())
    lists = {plain(name): parts for name, parts in table.lists.items()}

    def expanded(names: Sequence[str]) -> list[str]:
        return [part for name in names for part in lists.get(plain(name), [name])]

    observations, actions, context = map(expanded, (reading.observations, reading.actions, reading.context))
    return replace(reading, observations=observations, actions=actions, context=context)


def _contents(table: Table, reading: Reading) -> Contents:
    if not (reading.observations and reading.actions and reading.reward):
        raise InputError(
            "A table needs --observations COLUMN ..., --actions COLUMN ... and --reward FORMULA. "
            f"Its columns are: {', '.join(table.columns)}."
        )

    def column(name: str) -> str:
        return table.columns[find(name, table.columns)]

    seen = {column(name): name for name in reading.observations}
    seen |= {column(name): name for name in reading.context if column(name) not in seen}
    controlled = {column(name): name for name in reading.actions}
    if both := [name for name in seen if name in controlled]:
        raise InputError(f"{both[0]!r} is given as both an observation and an action. For past actions, use --history.")
    texts = {"rewards": reading.reward, "terminals": reading.terminal}
    formulas = {key: Formula(text, table.columns) for key, text in texts.items() if text}
    used = list(dict.fromkeys([*seen, *controlled, *(i.column for f in formulas.values() for i in f.inputs)]))
    episode, time = (column(name) if name else None for name in (reading.episode, reading.time))
    values = table.read(used, episode, time)

    rows = len(values[used[0]])
    if not rows:
        raise InputError("It has no rows below its header.")
    order, breaks = _arranged(rows, values, reading)
    if time:
        values[TIME] = values[TIME][0]
    whole, left_out = np.ones(rows, bool), {}
    for key, array in values.items():
        name = {EPISODE: episode, TIME: time}.get(key, key)
        _refuse(table, np.abs(array) >= MAX_MAGNITUDE, f"{name!r} is infinite or too large", "Empty that cell")
        if count := int(np.count_nonzero(whole & np.isnan(array))):
            left_out[f"empty {name}"] = count
            whole &= ~np.isnan(array)
    if whole.sum() < MIN_ROWS <= rows:
        raise InputError(f"Only {whole.sum()} of {rows} rows are whole ({left_out}). Use columns with fewer gaps.")

    breaks[:-1] |= ~whole[order][1:]
    kept, ends = order[whole[order]], breaks[whole[order]]
    numbers, computed = {name: values[name][kept] for name in used}, {}
    for key, formula in reversed(formulas.items()):
        computed[key], wrong = formula(numbers, len(kept), ends), np.zeros(rows, bool)
        wrong[kept] = ~(np.abs(computed[key]) < MAX_MAGNITUDE)
        _refuse(table, wrong, f"The formula {texts[key]!r} has no finite value", "Change it to cover that row")
        if key == "terminals":
            wrong[kept] = ~np.isin(computed[key], (0, 1))
            _refuse(table, wrong, f"{reading.terminal!r} is neither true nor false", "Use a comparison, such as x > 0")
            ends = ends | (computed[key] == 1)

    about: Contents = {"from_table": True, "formulas": {key[:-1]: text for key, text in texts.items() if text}}
    if time:
        seconds = values[TIME][kept]
        about |= {"time_name": time, "times": (seconds * 1e3).astype("datetime64[ms]") if table.dated else seconds}
        if table.dated and (steps := np.diff(seconds)[~ends[:-1]]).any():
            about["period"] = float(np.median(steps[steps > 0]))
    return (
        computed
        | about
        | {
            "observations": _matrix(values, list(seen), kept),
            "actions": _matrix(values, list(controlled), kept),
            "timeouts": breaks[whole[order]],
            "observation_names": list(seen.values()),
            "action_names": list(controlled.values()),
            "context": [seen[column(name)] for name in reading.context],
            "left_out": left_out,
            "cite": lambda rows: table.cite(kept[rows].tolist()),
        }
    )


def _arranged(rows: int, values: dict[str, Array], reading: Reading) -> tuple[Array, Array]:
    """Two readings of the dates do no harm as long as they give the same episodes."""
    first, *others = (arrange(rows, values.get(EPISODE), times, reading.max_gap) for times in values.get(TIME, [None]))
    if any(not all(map(np.array_equal, first, other)) for other in others):
        raise InputError(
            f"The dates in {reading.time!r} could be day first or month first, and the episodes would differ. "
            "Give their spelling, as in --time-format '%d/%m/%Y %H:%M'."
        )
    return first


def _refuse(table: Table, wrong: Array, problem: str, fix: str) -> None:
    if wrong.any():
        raise InputError(f"{problem} at {table.cite([int(wrong.argmax())])[0]}. {fix}.")


def _matrix(values: dict[str, Array], names: list[str], rows: Array) -> Array:
    return np.ascontiguousarray(np.stack([values[name][rows] for name in names]).T)
