"""Whole (state, action, reward, next state) tuples, put back in the order in which they happened."""

import numpy as np

from leadline.data.columns import row_hashes
from leadline.data.episodes import evenly
from leadline.data.schema import Array

MOST_LANES = 4096


def chain_order(observations: Array, following: Array, ends: Array, joined: Array) -> Array | None:
    """The order in which each tuple follows the one that leads to it, or None if there is no better than theirs.

    `ends` marks rows that nothing follows, and `joined` those that the next row already does.
    """
    loose = np.flatnonzero(~(ends | joined)[:-1])
    if not len(loose):
        return None
    coarsest = min(observations.dtype, following.dtype, key=lambda dtype: dtype.itemsize)

    def keys(values: Array) -> Array:
        return row_hashes(values.astype(coarsest, copy=False))

    heads = np.flatnonzero(np.r_[True, (ends | ~joined)[:-1]])
    if not np.isin(keys(following[np.r_[loose, -1]]), keys(observations[heads])).any():
        return None
    here, there = keys(observations), keys(following)
    mostly_loose = len(loose) > np.count_nonzero(~ends) / 2
    if mostly_loose and (lanes := _lanes(here, there, np.flatnonzero(~ends))):
        return np.argsort(np.arange(len(ends)) % lanes, kind="stable")

    # A state that was visited twice could lead either way, so only those seen once make a link.
    states, first, visits = np.unique(here, return_index=True, return_counts=True)
    _, which, arrivals = np.unique(there, return_inverse=True, return_counts=True)
    match = np.minimum(np.searchsorted(states, there), len(states) - 1)
    linked = ~ends & (states[match] == there) & (visits[match] == 1) & (arrivals[which] == 1)
    previous = np.arange(len(ends))
    if not mostly_loose:
        linked &= ~joined & np.isin(first[match], heads)
        previous[1:] -= (joined & ~ends)[:-1]
    previous[first[match[linked]]] = np.flatnonzero(linked)
    return _unrolled(previous) if linked.any() else None


def _lanes(here: Array, there: Array, rows: Array) -> int | None:
    """How many environments wrote a row each in turn, if that is how the rows lie."""
    lanes = np.arange(2, min(MOST_LANES, len(here) // 2) + 1)
    sample = evenly(rows[rows < len(here) - lanes[-1]], 200)
    if not len(sample):
        return None
    shares = (there[sample, None] == here[sample[:, None] + lanes]).mean(0)
    return int(lanes[shares.argmax()]) if shares.max() > 0.8 else None


def _unrolled(previous: Array) -> Array:
    """From each row's predecessor, or itself, to the chains one after another, by pointer jumping."""
    head, depth = previous, (previous != np.arange(len(previous))).astype(np.int64)
    for _ in range(len(previous).bit_length()):
        head, depth = head[head], depth + depth[head]
    return np.lexsort((depth, head))
