"""Delimited text. The header is the line that names the user's columns, which also shows the separator."""

import csv
import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

import numpy as np

from leadline.data.formula import connect, plain
from leadline.data.limits import check_size
from leadline.data.reading import Reading
from leadline.data.schema import Array
from leadline.data.tables import spelling
from leadline.data.tables.base import EPISODE, TIME, episode_number
from leadline.errors import InputError

SEPARATORS = ",;\t|"
HEAD_LINES = 200
# The first cell of a comment, though not of a spreadsheet's #N/A, or of a row of totals.
REMARK = r"(?i)^\s*(#($|[^n]|n($|[^/]))|((grand |sub)?totals?|sum|average):?\s*$)"


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from 1."""
    separator: str
    names: list[str]


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """With names misspelt or not given, the likeliest line, so that the error can list the real ones."""
    names = [plain(name) for name in wanted]

    def likelihood(header: Header) -> tuple[int, int, int]:
        cells = [plain(cell) for cell in header.names]
        words = [cell for cell in cells if cell[:1].isalpha()]
        exact = sum(name in cells for name in names)
        near = 0 if exact == len(names) else sum(bool(get_close_matches(name, words[:100], 1, 0.8)) for name in names)
        return exact, near, len(words)

    headers = (Header(i + 1, mark, _split(line, mark)) for i, line in enumerate(lines) for mark in SEPARATORS)
    return max(headers, key=likelihood)


def _is_remark(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip() or bool(re.match(REMARK, cells[0]))


class TextTable:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading, self.connection = path, reading, connect()
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(iter(lambda: file.readline(1 << 21), ""), HEAD_LINES))
        if not lines:
            raise InputError("It is empty.")
        self.header = find_header(lines, [*reading.observations, *reading.actions, *reading.context])
        self.columns = [name.strip() for name in self.header.names]
        while self.columns and not self.columns[-1]:  # A separator at the end of every line.
            self.columns.pop()
        body = lines[self.header.line :] or lines
        self.estimated_rows = path.stat().st_size * len(body) // sum(map(len, body))

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data with its line number. This is slow, and serves only to cite lines."""
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(islice(file, self.header.line, None), delimiter=self.header.separator)
            yield from ((self.header.line + reader.line_num, cells) for cells in reader if not _is_remark(cells))

    def cite(self, rows: Sequence[int]) -> list[str]:
        wanted, records = set(rows), enumerate(islice(self.records(), max(rows, default=-1) + 1))
        lines = {row: line for row, (line, _) in records if row in wanted}
        return [f"line {lines[row]}" for row in rows]

    def read(self, numbers: Sequence[str], episode: str | None, time: str | None) -> dict[str, Array]:
        check_size(self.estimated_rows, len(numbers), 16 * len(numbers) * self.estimated_rows)
        self._open()
        numeric = [*numbers, *([time] if time and self._time_is_numeric(time) else [])]
        labels = [episode_number(self._cell(episode))] if episode else []
        arrays = self._numbers(numeric, labels)
        result = dict(zip(numbers, arrays, strict=False))
        self.dated = len(numeric) == len(numbers)
        if episode:
            result[EPISODE] = arrays[-1]
        if time and len(numeric) > len(numbers):
            result[TIME] = arrays[len(numbers)][None]
        elif time:
            self.connection.execute(f"CREATE TABLE times AS SELECT {self._cell(time)} AS time FROM cells")
            result[TIME] = spelling.seconds(
                self.connection, "times", "time", self.reading.time_format, lambda row: self.cite([row])[0]
            )
        return result

    def _cell(self, name: str) -> str:
        return f"c{self.columns.index(name)}"

    def _open(self) -> None:
        """Make the view `cells`: the rows of data, as text. `misfit` marks those with too few or too many cells."""
        cells = [f"c{column}" for column in range(len(self.columns) + 1)]
        self.connection.read_csv(
            glob.escape(str(self.path.resolve())),
            auto_detect=False,
            header=False,
            skiprows=self.header.line,
            sep=self.header.separator,
            quotechar='"',
            escapechar='"',
            na_values="\x01",  # So that an empty cell is '', and NULL means that the line was too short.
            null_padding=True,
            strict_mode=False,
            columns=dict.fromkeys(cells, "VARCHAR"),
            hive_partitioning=False,
            parallel=False,
        ).create_view("lines")
        remark = f"""CASE WHEN c0[1] BETWEEN '+' AND '9' THEN false
            ELSE regexp_matches(c0, '{REMARK}') OR trim(concat({", ".join(cells)}), e' \\t') = '' END"""
        misfit = f"{cells[-2]} IS NULL OR trim(coalesce({cells[-1]}, '')) <> ''"
        self.connection.execute(f"CREATE VIEW cells AS SELECT *, {misfit} AS misfit FROM lines WHERE NOT ({remark})")

    def _time_is_numeric(self, time: str) -> bool:
        cell = self._cell(time)
        sample = f"(SELECT {cell} FROM cells WHERE trim({cell}) <> '' LIMIT 100)"
        readable = f"coalesce({spelling.number(cell, '.')}, {spelling.number(cell, ',')}) IS NOT NULL"
        [(share,)] = self.connection.execute(f"SELECT avg(({readable})::INT) FROM {sample}").fetchall()
        return self.reading.time_format is None and (share is None or share > 0.5)

    def _numbers(self, names: Sequence[str], others: Sequence[str]) -> list[Array]:
        """Plain numbers take one quick pass. Only a file with other spellings is read again, more slowly."""
        cells = [self._cell(name) for name in names]

        def fetch(numbers: Sequence[str]) -> list[Array]:
            selected = ", ".join(f"{sql} AS v{i}" for i, sql in enumerate([*numbers, *others, "misfit"]))
            return list(self.connection.execute(f"SELECT {selected} FROM cells").fetchnumpy().values())

        decimal: str | None = self.reading.decimal
        quick = "coalesce(try_cast({0} AS DOUBLE), CASE WHEN {0} = '' THEN 'nan'::DOUBLE END)"
        *arrays, misfit = fetch([spelling.number(c, ",") if decimal == "," else quick.format(c) for c in cells])
        if misfit.any():
            line, found = next(islice(self.records(), int(misfit.argmax()), None))
            raise InputError(
                f"Line {line} has {len(found)} cells, but the header on line {self.header.line} has "
                f"{len(self.columns)}. Repair or delete that line."
            )
        if decimal != "," and any(np.ma.is_masked(array) for array in arrays[: len(cells)]):
            decimal = decimal or self._decimal_mark(cells)
            *arrays, _ = fetch([spelling.number(cell, decimal) for cell in cells])
        for name, array in zip(names, arrays, strict=False):
            if np.ma.is_masked(array):
                line, found = next(islice(self.records(), int(np.ma.getmaskarray(array).argmax()), None))
                raise InputError(
                    f"{name!r} is {found[self.columns.index(name)]!r} at line {line}, which is not a number"
                    f"{' with a decimal comma, as others are' * (decimal == ',')}. Correct it, or empty the cell."
                )
        return [spelling.filled(array) for array in arrays]

    def _decimal_mark(self, cells: Sequence[str]) -> str:
        values = f"(SELECT unnest([{', '.join(cells)}]) AS cell FROM cells)"
        samples = (f"SELECT cell FROM {values} WHERE contains(cell, '{mark}') LIMIT 5000" for mark in ",.")
        return spelling.decimal_mark([cell for query in samples for (cell,) in self.connection.sql(query).fetchall()])
