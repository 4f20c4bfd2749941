"""The header is the line that names the user's columns, which also shows the separator."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache

from leadline.data.formula import plain
from leadline.errors import InputError

SEPARATORS = ",;\t| "
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d([eE][+-]?\d+)?\s*")


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from 1."""
    separator: str
    names: list[str]


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    return re.compile(rf'(?: *"((?:[^"]|"")*+)" *?|([^{mark}]*)){mark}{"+" * (separator == " ")}')


def split(line: str, separator: str) -> list[str]:
    """A quote counts only if it is around a whole cell, so a stray one swallows nothing."""
    if '"' not in line:
        return line.split(None if separator == " " else separator)
    found = _cell_pattern(separator).findall((line.strip() if separator == " " else line) + separator)
    return [quoted.replace('""', '"') or bare for quoted, bare in found]


def names_in(line: str, separator: str, wanted: Sequence[str]) -> list[str]:
    """Without the # that NumPy puts first, or a separator at the end."""
    if line.startswith("# ") or (line[:1] == "#" and plain(split(line, separator)[0][1:]) in map(plain, wanted)):
        line = line[1:].lstrip(" ")
    names = [name.strip() for name in split(line, separator)]
    while names and not names[-1]:
        names.pop()
    return names


def find_header(lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """With names misspelt or not given, the likeliest line, so that the error can list the real ones."""
    names = [plain(name) for name in wanted]

    def matches(header: Header) -> float:
        """A row of a table in long form holds one of the names too, but also a number."""
        cells = {plain(cell) for cell in header.names if not is_number(cell) or cell in names}
        return sum(name in cells for name in names) - 1.1 * _has_values(header, names) - 2 * (len(header.names) < 2)

    def likeness(header: Header) -> tuple[int, int]:
        words = [plain(cell) for cell in header.names if cell[:1].isalpha()]
        return sum(bool(get_close_matches(name, words[:100], 1, 0.8)) for name in names), len(words)

    headers = []
    for number, line in enumerate(lines, 1):
        present = [separator for separator in SEPARATORS if separator in line.strip()]
        # Spaces separate cells only in a line that has no other separator, and most of the names.
        if present == [" "] and len(set(names) & set(plain(line).replace('"', "").split())) <= len(names) / 2:
            present = []
        for separator in [each for each in present if each != " "] or present or [","]:
            headers.append(Header(number, separator, names_in(line, separator, wanted)))
    scores = [matches(header) for header in headers]
    best = max((header for header, score in zip(headers, scores, strict=True) if score == max(scores)), key=likeness)
    first = next(line for line in lines if line.strip())
    numbers = max(sum(map(is_number, split(first, separator))) for separator in SEPARATORS)
    if not set(names) & set(map(plain, best.names)) and numbers >= max(2, len(best.names) / 2):
        raise InputError("It has no header: its first line holds numbers. Add a line that names the columns.")
    return best


def _has_values(header: Header, names: Sequence[str]) -> bool:
    return any(cell[:1].isdigit() or is_number(cell) for cell in header.names if cell not in names)
