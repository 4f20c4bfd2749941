"""Rows of totals and statistics, told by the label in their first cell."""

import numpy as np
import pyarrow.compute as pc

from leadline.data.tables.cells import Cells, marks, text_of

FIRST = "\0first"
"""The key of the first column's text."""
_TOTAL = r"^(grand |sub-?)?(totals?|sums?)\b"
_STATISTIC = r"^(average|avg|mean|median|min(imum)?|max(imum)?|count|std|st\.? ?dev|standard dev\w*|variance|range)\b"
LONGEST_FOOTER = 12


def without_summaries(cells: Cells, timed: bool) -> Cells:
    """Under the table, a summary is a row whose label is like no other. Within it, one that stands alone."""
    first = text_of(cells.columns.pop(FIRST))
    is_word = marks(pc.utf8_is_alpha(pc.utf8_slice_codeunits(first, 0, 1)))
    if not is_word.any():
        return cells
    encoded = pc.utf8_lower(first.filter(is_word)).dictionary_encode()
    label = np.full(len(cells), -1)
    label[is_word] = encoded.indices.to_numpy()
    total, statistic, numbered = (
        np.r_[marks(pc.match_substring_regex(encoded.dictionary, pattern)), False][label]
        for pattern in (_TOTAL, _STATISTIC, r"\d")
    )
    wordy = is_word & ~numbered
    among_words = np.mean(wordy | marks(pc.equal(first, ""))) > 0.5
    alone = (label != np.r_[-2, label[:-1]]) & (label != np.r_[label[1:], -2])
    could_be = alone & (total | statistic | (wordy & ~among_words))

    footer = np.zeros(len(cells), bool)
    for last in np.flatnonzero(np.diff(cells.sections, append=-1)).tolist():
        rows = np.arange(last, max(last - LONGEST_FOOTER, -1), -1)
        footer[rows] |= np.logical_and.accumulate(could_be[rows])
    within = alone & ~footer & (total | (statistic & ~among_words))
    summary = within | (footer & ~np.isin(label, label[~footer & ~within]))
    if not summary.any():
        return cells
    if not timed:  # "Max" may have been a setting, on a real row.
        cells.holes = cells.holes + np.cumsum(within & ~total)
    cells.left_out["a total or other summary"] += int(summary.sum())
    return cells.only(~summary)
