"""Delimited text. Below the header, every line that is not blank is a row or is counted with its reason."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from leadline.data.formula import find, plain
from leadline.data.limits import check_size
from leadline.data.reading import Reading
from leadline.data.tables.cells import Cells
from leadline.data.tables.header import Header, find_header, is_number, names_in, split
from leadline.data.tables.numbers import settled
from leadline.data.tables.summaries import FIRST, labelled_footer, without_summaries
from leadline.errors import InputError

HEAD_LINES, BLOCK_CHARACTERS, LONGEST_LINE = 200, 1 << 22, 1 << 21
# The most lines that one quoted cell may span.
LONGEST_CELL = 100
MISFIT = "a damaged line, or the wrong number of cells"


class TextTable:
    def __init__(self, opened: Callable[[], TextIO], size: int, wanted: Sequence[str], reading: Reading) -> None:
        """`size` is roughly its length in characters, and `wanted` are names that the header should have."""
        self.opened, self.wanted, self.reading = opened, wanted, reading
        with opened() as file:
            head = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), HEAD_LINES))
        lines = [line.replace("\ufeff", "").rstrip("\n") for line in head]
        if not "".join(lines).strip():
            raise InputError("It is empty.")
        if "\0" in lines[0]:
            raise UnicodeError
        self.header = find_header(lines, wanted)
        self.columns, self.separator = self.header.names, self.header.separator
        self.lists: dict[str, list[str]] = {}
        body = [split(line, self.separator) for line in lines[self.header.line :] if line.strip()]
        self.sample = [cell for cells in body for cell in cells]
        self.labelled = _has_row_labels(body, len(self.columns))
        self.unfilled = _unfilled_cells(body, len(self.columns))
        self.estimated_rows = size * len(head) // sum(map(len, head))

    def cite(self, place: int) -> str:
        return f"line {place}"

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        check_size(self.estimated_rows, len(names), 16 * len(names) * self.estimated_rows)
        scan, parts, tail = _Scan(self, names), [], list[str]()
        with self.opened() as file:
            for block in _blocks(file, self.header):
                part = scan.quickly(block) or scan.line_by_line(block)
                for name in set(names) - set(as_text):
                    part.columns[name] = [settled(part.columns[name][0], self.separator, self.reading.decimal)]
                parts.append(part)
                tail = [*tail[-1:], block]
                if scan.line > 2 * self.estimated_rows:  # A compressed file has turned out larger.
                    self.estimated_rows = scan.line
                    check_size(scan.line, len(names), 16 * len(names) * scan.line)
        cells = Cells.joined(parts, apart=False)
        if cells.left_out[MISFIT] > len(cells):
            line, count = scan.first_misfit
            raise InputError(
                f"Line {line} has {count} cells, but the header on line {self.header.line} has {len(self.columns)}, "
                "and most lines are like it. Give every column a name, and quote cells that hold the separator."
            )
        last_lines = "".join(tail)[-(1 << 18) :].split("\n")[:-1]
        footer = cells.places > scan.line - labelled_footer(last_lines, self.separator)
        return without_summaries(cells, footer, timed=self.reading.time is not None)


def _blocks(file: TextIO, header: Header) -> Iterator[str]:
    """Whole lines. The first block is short, since what is odd is mostly just under the header."""
    block = "".join(islice(file, header.line, header.line + 5))
    while True:
        # A quoted cell may span lines, but never a whole row, so it is safe to stop after one.
        for line in islice(file, LONGEST_CELL) if '"' in block else ():
            block += line
            if line.count('"') % 2 == 0 and line.count(header.separator) >= len(header.names) - 1:
                break
        yield block.replace("\ufeff", "") + "\n" * (not block.endswith("\n"))
        if not (block := file.read(BLOCK_CHARACTERS) + file.readline()):
            return


def _has_row_labels(body: list[list[str]], width: int) -> bool:
    """R writes each row's number first, under no name. The numbers of a subset of rows still rise."""
    labels = [cells[0] for cells in body if len(cells) == width + 1 and cells[-1].strip()]
    if len(labels) <= 0.9 * len(body) or not all(label.isdigit() for label in labels):
        return False
    return int(labels[0]) > 0 and bool((np.diff([int(label) for label in labels]) > 0).all())


def _unfilled_cells(body: list[list[str]], width: int) -> int:
    """How many cells at the end of a line its writer leaves off when they are empty, as some spreadsheets do."""
    widths = Counter(map(len, body))
    common = [each for each, lines in widths.items() if lines > len(body) / 5]
    return max(0, width - min(common, default=width)) if widths[width] else 0


class _Scan:
    """Reads one block after another, keeping count."""

    def __init__(self, table: TextTable, names: Sequence[str]) -> None:
        self.table, self.names, self.separator = table, names, table.separator
        self.line, self.section, self.hole, self.first_misfit = table.header.line, 0, 0, (0, 0)
        self._take_header(table.columns)

    def _take_header(self, header: list[str]) -> None:
        offset = int(self.table.labelled)
        self.positions = {FIRST: 0} | {name: find(name, header) + offset for name in self.names}
        self.width, self.under_header = len(header) + offset, True
        self.least = max(self.width - self.table.unfilled, max(self.positions.values()) + 1)

    def quickly(self, block: str) -> Cells | None:
        """Arrow reads a block in which every line is plainly a row."""
        if self.under_header or "\0" in block:
            return None
        data = block.encode()
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        spare = block[: block.index("\n")].count(self.separator) == self.width  # A separator at the end of each line.
        keys = [str(position) for position in range(self.width + spare)]
        used = [keys[position] for position in sorted({*self.positions.values(), *[self.width] * spare})]
        try:
            read = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(data) + 1),
                csv.ParseOptions(delimiter=self.separator),
                csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
            )
        except pa.ArrowInvalid:
            return None
        if len(read) != lines or (spare and pc.any(pc.not_equal(read[keys[-1]], "")).as_py()):
            return None
        columns = {name: [read[keys[position]].combine_chunks()] for name, position in self.positions.items()}
        first, probe = (pc.utf8_trim_whitespace(columns[name][0]) for name in (FIRST, self.names[0]))
        is_header = pc.is_in(pc.utf8_lower(probe), pa.array([name.lower() for name in self.table.columns if name]))
        is_remark = pc.or_(pc.starts_with(first, "#"), pc.and_(pc.equal(first, ""), pc.equal(probe, "")))
        if pc.any(pc.or_(is_header, is_remark)).as_py():
            return None
        places, self.line = self.line + 1 + np.arange(lines), self.line + lines
        return Cells(columns, places, np.full(lines, self.section), np.full(lines, self.hole))

    def line_by_line(self, block: str) -> Cells:
        lines, left_out = block.split("\n")[:-1], Counter[str]()
        rows, counts, at = [], [], 0
        while at < len(lines):
            cells, span = self._record(lines, at)
            reason = self._not_a_row(lines[at], cells)
            if reason is None:
                rows.append([cells[position] for position in self.positions.values()])
                counts.append((self.line + 1, self.section, self.hole))
                self.under_header = False
            elif reason:
                left_out[reason] += 1
            at, self.line = at + span, self.line + span
        columns = {name: [pa.array([row[i] for row in rows], pa.string())] for i, name in enumerate(self.positions)}
        places, sections, holes = np.array(counts, np.int64).reshape(-1, 3).T
        return Cells(columns, places, sections, holes, left_out)

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.least and not "".join(cells[self.width :]).strip()

    def _record(self, lines: list[str], at: int) -> tuple[list[str], int]:
        """The cells that begin on a line, and how many lines they take. A quoted cell never swallows a row."""
        if lines[at].count('"') % 2:
            for stop in range(at + 1, min(at + LONGEST_CELL, len(lines))):
                own = split(lines[stop], self.separator)
                if self._fits(own) and (self._fits(split(lines[at], self.separator)) or '"' not in lines[stop]):
                    break
                whole = "\n".join(lines[at : stop + 1])
                if whole.count('"') % 2 == 0:
                    cells = split(whole, self.separator)
                    if self._fits(cells) and "\n" not in "".join(whole.split('"')[::2]):
                        return cells, stop + 1 - at
                    break
        return split(lines[at], self.separator), 1

    def _not_a_row(self, line: str, cells: list[str]) -> str | None:
        """Why a line is not a row: '' if it is blank, and None if it is one."""
        fits = self._fits(cells) and "\0" not in line
        if fits and is_number(cells[self.positions[self.names[0]]]) and line[:1] != "#":
            return None
        if not "".join(cells).strip():
            return ""
        header = names_in(line, self.separator, self.table.wanted)
        if set(map(plain, self.names)) <= set(map(plain, header)):
            with suppress(InputError):
                self._take_header(header)
                self.section += 1
                return "a repeated header"
        has_numbers = any(map(is_number, cells))
        if line.lstrip()[:1] == "#" and not has_numbers and (not fits or cells[0].strip()[1:2] in ("", " ")):
            return "a comment"
        if self.under_header and not any(cell.strip()[:1].isdigit() for cell in cells):
            return "units or other text under the header"
        if fits:
            return None
        self.hole += 1
        self.first_misfit = self.first_misfit if self.first_misfit[0] else (self.line + 1, len(cells))
        return MISFIT
