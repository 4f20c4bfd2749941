"""Numbers as people spell them. Where two readings remain, the user is asked and nothing is guessed."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leadline.data.schema import Array
from leadline.data.tables.cells import Chunks, marks, text_of
from leadline.errors import InputError

EMPTY = ["", "na", "n/a", "#n/a", "nan", "null", "none", "nat", "<na>", "-", "--", "?"]
_TRUE, _FALSE = ["true", "yes", "on", "t", "y"], ["false", "no", "off", "f", "n"]
_OTHER = {".": ",", ",": "."}
_SURE_POINT = re.compile(r"[+-]?((0?|\d{4,})\.\d+|\d+\.(\d{0,2}|\d{4,}))([eE].*)?")


def _pattern(decimal: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{_OTHER[decimal]}'\x{{2019}} ]\d{{3}})+([{decimal}]\d*)?"
    return rf"^[+-]?({grouped}|(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"


def is_text(chunk: pa.Array) -> bool:
    return bool(pa.types.is_string(chunk.type) or pa.types.is_large_string(chunk.type))


def settled(chunk: pa.Array, separator: str, decimal: str | None) -> pa.Array:
    """Text as numbers at once, which saves memory, if its points cannot be marks for thousands."""
    start = chunk[:20].to_pylist()
    if decimal == "." or (decimal is None and (separator == "," or any(map(_SURE_POINT.fullmatch, start)))):
        with suppress(pa.ArrowInvalid):
            return chunk.cast(pa.float64())
    return chunk


def _tidy(chunk: pa.Array) -> pa.Array:
    text = text_of([chunk])
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    return pc.utf8_rtrim(text, "% ")


def _spelt(text: pa.Array, decimal: str) -> Array:
    return marks(pc.match_substring_regex(text, _pattern(decimal)))


def decimal_mark(columns: Mapping[str, Chunks], separator: str, sample: Sequence[str]) -> str:
    """The mark that these columns use. Where they could use either, the other cells in `sample` may tell."""
    votes, doubtful, among_whole = {".": 0, ",": 0}, "", False
    for chunks in columns.values():
        for chunk in chunks:
            if not is_text(chunk):
                votes["."] += len(chunk) * (
                    pa.types.is_floating(chunk.type) and pc.any(pc.not_equal(chunk, pc.floor(chunk))).as_py() is True
                )
                continue
            text = _tidy(chunk[:: 1 + len(chunk) // 2000] if any(votes.values()) else chunk)
            point, comma = _spelt(text, "."), _spelt(text, ",")
            votes["."] += int(np.sum(point & ~comma))
            votes[","] += int(np.sum(comma & ~point))
            marked = marks(pc.match_substring_regex(text, "[.,]"))
            if (either := point & comma & marked).any():
                doubtful = doubtful if "," in doubtful else text[int(either.argmax())].as_py()
                among_whole |= bool((point & ~marked & (pc.utf8_length(text).to_numpy() >= 3)).any())
    if any(votes.values()) or not doubtful:
        return "," if votes[","] > votes["."] else "."
    if "." in doubtful and (separator == "," or (separator != ";" and not among_whole)):
        return "."
    others = _tidy(pa.array(sample, pa.string()))
    point, comma = _spelt(others, "."), _spelt(others, ",")
    if (point & ~comma).any() != (comma & ~point).any():
        return "," if (comma & ~point).any() else "."
    raise InputError(
        f"In {doubtful!r} the {'comma' if ',' in doubtful else 'point'} could mark decimals or thousands. "
        "Say which marks decimals, with --decimal , or --decimal ."
    )


def numbers(name: str, chunks: Chunks, decimal: str, cite: Callable[[int], str]) -> tuple[Array, Array]:
    """A column's values, NaN where there is none, and whether each cell held other text, such as Bad Input."""
    values = np.concatenate([_numbers(chunk, decimal) for chunk in chunks])
    unread = np.zeros(len(values), bool)
    if not any(map(is_text, chunks)) or not len(rows := np.flatnonzero(np.isnan(values))):
        return values, unread
    cells = _cells_at(chunks, rows)
    words = pc.utf8_lower(cells)
    true, false, empty = (marks(pc.is_in(words, pa.array(each, words.type))) for each in (_TRUE, _FALSE, EMPTY))
    if np.isin(values[~np.isnan(values)], (0, 1)).all():  # Among amounts, Off is a status.
        values[rows[true]], values[rows[false]] = 1, 0
        empty = empty | true | false
    unread[rows[~empty]] = True

    def refuse(wrong: Array, problem: str) -> InputError:
        at = int(wrong.argmax())
        return InputError(
            f"{name!r} is {cells[at].as_py()!r} at {cite(int(rows[at]))}, which is not a number{problem}."
        )

    if (other := _spelt(cells, _OTHER[decimal])).any():
        raise refuse(other, f" with a decimal {'comma' if decimal == ',' else 'point'}, as others are. Correct it")
    read = np.count_nonzero(~np.isnan(values))
    misspelt = ~empty & marks(pc.match_substring_regex(cells, r"^[^\pL\[#]*\d"))
    if unread.any() and (not read or misspelt.sum() > read / 10):
        raise refuse(misspelt if misspelt.any() else ~empty, ", and nor are many others. Leave only numbers in it")
    return values, unread


def _cells_at(chunks: Chunks, rows: Array) -> pa.Array:
    starts = np.cumsum([0, *map(len, chunks)])
    parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
    return _tidy(text_of([chunk.take(part - start) for chunk, part, start in zip(chunks, parts, starts, strict=False)]))


def _numbers(chunk: pa.Array, decimal: str) -> Array:
    if is_text(chunk):
        text = _tidy(chunk)
        if not pc.any(pc.match_substring(text, _OTHER[decimal])).as_py():
            with suppress(pa.ArrowInvalid):
                plain = pc.replace_substring(text, ",", ".") if decimal == "," else text
                return _numbers(pc.if_else(pc.equal(plain, ""), None, plain).cast(pa.float64()), decimal)
        text = pc.if_else(_spelt(text, decimal), text, None)
        text = pc.replace_substring_regex(text, rf"[{_OTHER[decimal]}'\x{{2019}} ]|^\+", "")
        chunk = pc.replace_substring(text, ",", ".")
    return np.asarray(chunk.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
