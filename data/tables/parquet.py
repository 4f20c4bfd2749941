"""Parquet. A list column, as LeRobot writes, becomes one column for each position."""

import glob
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from leadline.data.formula import connect, quoted
from leadline.data.limits import check_size
from leadline.data.reading import Reading
from leadline.data.schema import Array
from leadline.data.tables import spelling
from leadline.data.tables.base import EPISODE, TIME, episode_number
from leadline.errors import InputError


class ParquetTable:
    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        self.reading, self.connection = reading, connect()
        relation = self.connection.read_parquet([glob.escape(str(p.resolve())) for p in paths], hive_partitioning=False)
        relation.create_view("cells")
        self.sql: dict[str, str] = {}
        self.types: dict[str, str] = {}
        self.lists: dict[str, list[str]] = {}
        """The columns that each list became."""
        for name, kind in zip(relation.columns, relation.types, strict=True):
            self.types[name] = kind.id
            if kind.id not in ("list", "array"):
                self.sql[name] = quoted(name)
                continue
            length = self._one(f"SELECT max(len({quoted(name)})) FROM (FROM cells LIMIT 1000)")
            self.lists[name] = [f"{name}_{i}" for i in range(length)] if length > 1 else [name]
            self.sql |= {part: f"{quoted(name)}[{i + 1}]" for i, part in enumerate(self.lists[name])}
        self.columns = list(self.sql)

    def cite(self, rows: Sequence[int]) -> list[str]:
        return [f"row {row}" for row in rows]

    def read(self, numbers: Sequence[str], episode: str | None, time: str | None) -> dict[str, Array]:
        rows = self._one("SELECT count(*) FROM cells")
        check_size(rows, len(numbers), 16 * len(numbers) * rows)
        for name, parts in self.lists.items():
            if set(parts) & set(numbers) and self._one(f"SELECT max(len({quoted(name)})) FROM cells") > len(parts):
                raise InputError(f"The lists in {name!r} differ in length. Every row needs the same columns.")

        selected = {name: self._number(name) for name in numbers}
        if episode:
            selected[EPISODE] = f"coalesce({episode_number(self.sql[episode])}, 'nan'::DOUBLE)"
        is_text = time is not None and self.types.get(time) == "varchar"
        self.dated = self.types.get(time or "", "").startswith(("time", "date", "interval", "varchar"))
        if time and not is_text:
            is_moment = self.types.get(time, "").startswith(("time", "date", "interval"))
            selected[TIME] = f"coalesce(epoch({self.sql[time]}), 'nan'::DOUBLE)" if is_moment else self._number(time)
        query = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate(selected.values()))
        arrays = self.connection.execute(f"SELECT {query} FROM cells").fetchnumpy().values()

        result = {}
        for name, array in zip(selected, arrays, strict=True):
            if np.ma.is_masked(array):
                raise InputError(f"{name!r} is not a number at row {np.ma.getmaskarray(array).argmax()}.")
            result[name] = spelling.filled(array)[None] if name == TIME else spelling.filled(array)
        if time and is_text:
            result[TIME] = spelling.seconds(
                self.connection, "cells", self.sql[time], self.reading.time_format, lambda row: f"row {row}"
            )
        return result

    def _number(self, name: str) -> str:
        cell = self.sql[name]
        if self.types.get(name) == "varchar":
            return spelling.number(cell, self.reading.decimal or ".")
        return f"CASE WHEN {cell} IS NULL THEN 'nan'::DOUBLE ELSE try_cast({cell} AS DOUBLE) END"

    def _one(self, query: str) -> int:
        return int(self.connection.execute(query).fetchall()[0][0] or 0)
