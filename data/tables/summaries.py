"""Rows of totals and statistics, told by their labels."""

import re

import numpy as np
import pyarrow.compute as pc

from leadline.data.schema import Array
from leadline.data.tables.cells import Cells, marks, text_of
from leadline.data.tables.header import split

FIRST = "\0first"
"""The key of the first column's text."""
_TOTAL = r"^(grand |sub-?)?(totals?|sums?)\b"
_STATISTIC = r"^(average|avg|mean|median|min(imum)?|max(imum)?|count|std|st\.? ?dev|standard dev\w*|variance|range)\b"
_PHRASE = rf"({_TOTAL}|{_STATISTIC})\W+\w"
LONGEST_FOOTER = 12


def labelled_footer(lines: list[str], separator: str) -> int:
    """How many of the last lines are blank or name a summary, in any cell, by a word that no line above them has."""
    for count, line in enumerate(lines[: -LONGEST_FOOTER - 1 : -1]):
        cells = [cell.strip() for cell in split(line, separator)]
        words = [cell for cell in cells if re.fullmatch(f"({_TOTAL}|{_STATISTIC}):?", cell.lower())]
        if any(cells) and not any(word not in "".join(lines[: len(lines) - count - 1]) for word in words):
            return count
    return min(len(lines), LONGEST_FOOTER)


def without_summaries(cells: Cells, footer: Array, timed: bool) -> Cells:
    """Under the table, a summary is a row whose label is like no other. Within it, one that stands alone.

    `footer` marks rows that are already known to be summaries.
    """
    first = text_of(cells.columns.pop(FIRST))
    is_word = marks(pc.utf8_is_alpha(pc.utf8_slice_codeunits(first, 0, 1)))
    if not (is_word.any() or footer.any()):
        return cells
    encoded = pc.utf8_lower(first.filter(is_word)).dictionary_encode()
    label = np.full(len(cells), -1)
    label[is_word] = encoded.indices.to_numpy()
    total, statistic, phrase, numbered = (
        np.r_[marks(pc.match_substring_regex(encoded.dictionary, pattern)), False][label]
        for pattern in (_TOTAL, _STATISTIC, _PHRASE, r"\d")
    )
    wordy = is_word & ~numbered
    among_words = np.mean(wordy | marks(pc.equal(first, ""))) > 0.5
    alone = (label != np.r_[-2, label[:-1]]) & (label != np.r_[label[1:], -2])
    could_be = alone & (total | statistic | (wordy & ~among_words))

    trailing = np.zeros(len(cells), bool)
    for last in np.flatnonzero(np.diff(cells.sections, append=-1)).tolist():
        rows = np.arange(last, max(last - LONGEST_FOOTER, -1), -1)
        trailing[rows] |= np.logical_and.accumulate(could_be[rows])
    # Among words, Average may be a category. Among names, Total flow may be a tag.
    within = alone & ~trailing & (total | (statistic & ~among_words)) & ~(phrase & (is_word.mean() > 0.5))
    summary = footer | within | (trailing & ~np.isin(label, label[~trailing & ~within]))
    if not summary.any():
        return cells
    if not timed:  # "Max" may have been a setting, on a real row.
        cells.holes = cells.holes + np.cumsum(within & ~total)
    cells.left_out["a total or other summary"] += int(summary.sum())
    return cells.only(~summary)
