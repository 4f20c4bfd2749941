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

    def likelihood(header: Header) -> tuple[int, bool, int, int]:
        cells = [plain(cell) for cell in header.names]
        words = [cell for cell in cells if cell[:1].isalpha()]
        exact = sum(name in cells for name in names)
        if header.separator == " " and any(mark in lines[header.line - 1] for mark in SEPARATORS[:-1]):
            return -1, False, 0, 0
        if header.separator == " " and exact < len(names) / 2 + 0.5:
            return -1, False, 0, 0
        near = 0 if exact == len(names) else sum(bool(get_close_matches(name, words[:100], 1, 0.8)) for name in names)
        return exact, header.separator != " ", near, len(words)

    headers = [Header(i + 1, s, names_in(line, s, wanted)) for i, line in enumerate(lines) for s in SEPARATORS]
    best = max(headers, key=likelihood)
    first = next((line for line in lines if line.strip()), "")
    numbers = max(sum(map(is_number, split(first, separator))) for separator in SEPARATORS)
    if not likelihood(best)[0] and numbers >= max(2, len(best.names) / 2):
        raise InputError("It has no header: its first line holds numbers. Add a line that names the columns.")
    return best
