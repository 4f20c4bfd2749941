"""Open a dataset in any format, choosing the reader from the path and the contents."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from leadline.data import download
from leadline.data.actions import levels, two_valued
from leadline.data.dataset import Dataset
from leadline.data.readers import d3rlpy, d4rl, neorl, robomimic
from leadline.data.readers.archive import PICKLE_ADVICE, open_archive
from leadline.data.reading import Contents, Reading
from leadline.errors import InputError, unknown

_TABLES_ONLY = ("actions", "terminal", "episode", "time", "max_gap", "time_format", "decimal")
_ABOUT = (
    "family",
    "env",
    "reference_scores",
    "left_out",
    "notes",
    "formulas",
    "from_table",
    "times",
    "time_name",
    "period",
)
_MINARI_ID = re.compile(r"[\w-]+(/[\w-]+)+-v\d+")


def load_dataset(source: str | Path | Dataset, **options: Any) -> Dataset:
    """Read a file, a folder, a D4RL name or a Minari id. `options` are the fields of `Reading`."""
    if isinstance(source, Dataset):
        if options:
            raise InputError("Reading options apply to files, not to a Dataset that is already in memory.")
        return source
    if wrong := [name for name in options if name not in Reading.__annotations__]:
        raise unknown("reading option", wrong[0], Reading.__annotations__)
    reading = Reading(**options)
    try:
        path, known = _locate(str(source))
        data = _assemble(*_read(path, reading, known), reading)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{source}: It cannot be read ({error}).") from error
    data.source = {"path": str(source if known else path.resolve()), "options": reading.given()}
    return data


def _locate(source: str) -> tuple[Path, Contents]:
    """The local path, and whatever its name says about it. A local file always comes first."""
    if (path := Path(source).expanduser()).exists():
        return path, {}
    if match := download.NAME.fullmatch(source):
        return download.fetch(source), {"env": download.ENVS.get(match[1])}
    if _MINARI_ID.fullmatch(source):
        from leadline.data.readers import minari

        return minari.locate(source), {}
    raise InputError("There is no such file or folder, and it is neither a D4RL name nor a Minari id.")


def _read(path: Path, reading: Reading, known: Contents) -> tuple[Contents, bool]:
    """The contents, and whether the reader has already applied the reward formula."""
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8)
    if start[:1] == b"\x80" or path.suffix.lower() in (".pkl", ".pickle", ".pt", ".pth", ".npy"):
        raise InputError(PICKLE_ADVICE if start[:1] != b"\x93" else "It is one array. Save them all with numpy.savez.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError("It is a spreadsheet. Save it as CSV UTF-8.")

    beside = [path.parent] if path.name in ("main_data.hdf5", "metadata.json") else []
    if folders := [folder for folder in (path, path / "data", *beside) if (folder / "metadata.json").is_file()]:
        from leadline.data.readers import minari

        reading.refuse(_TABLES_ONLY, "a Minari dataset")
        return minari.read(folders[0], reading.observations), False
    if start[:4] == b"PK\x03\x04" or path.suffix.lower() in (".npz", ".h5", ".hdf5") or h5py.is_hdf5(path):
        reading.refuse(_TABLES_ONLY, "a file of arrays")
        return known | _read_archive(path, reading), False
    if path.is_dir() and not any(path.rglob("*.parquet")):
        raise InputError("It is a folder, but holds neither a Minari dataset nor Parquet files. Name a file.")
    from leadline.data.readers import table

    return table.read(path, reading, parquet=path.is_dir() or start[:4] == b"PAR1"), True


def _read_archive(path: Path, reading: Reading) -> Contents:
    with open_archive(path) as archive:
        if robomimic.demos(archive):
            return robomimic.read(archive, reading.observations)
        reading.refuse(["observations"], "a file of arrays")
        if "num_episodes" in archive:
            return d3rlpy.read_version_2(archive)
        if "discrete_action" in archive:
            return d3rlpy.read_version_1(archive)
        return neorl.read(archive) if "obs" in archive and "done" in archive else d4rl.read(archive)


def _assemble(contents: Contents, has_reward: bool, reading: Reading) -> Dataset:
    about = {key: contents.pop(key) for key in _ABOUT if key in contents}
    contents.setdefault("context", reading.context)
    if reading.action_type:
        contents["action_type"] = reading.action_type
        is_choice = reading.action_type == ("discrete",) and np.size(contents["actions"][:1]) == 1
        contents.pop("action_bounds" if is_choice else "action_choices", None)
    if reading.action_low or reading.action_high:
        contents["action_bounds"] = reading.action_low or None, reading.action_high or None
    data = Dataset(**contents)
    vars(data).update(about, history_given=reading.history is not None)
    if data.from_table and not reading.action_type:
        data.schema = replace(data.schema, levels=levels(data.actions, two_valued(data.actions), data.schema.actions))
    if reading.reward is not None and not has_reward:
        data = data.relabel(reading.reward)
    return data.with_history(reading.history) if reading.history else data
