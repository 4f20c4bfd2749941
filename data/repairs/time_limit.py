"""Many writers set `done` at a time limit too. Learned as a true ending, it makes the last states look fatal."""

import math

import numpy as np

from leadline.data.episodes import starts_of
from leadline.data.schema import Array


def find_time_limit(terminals: Array, ends: Array, rewards: Array) -> int:
    """The length at which episodes were stopped and marked terminal, or 0 if none was.

    It shows as more episodes of the greatest length than the slightly shorter ones make likely.
    """
    if not terminals.any():
        return 0
    starts = starts_of(ends)
    lengths = np.diff(starts, append=len(ends))
    longest, commonest = int(lengths.max()), int(np.bincount(lengths).argmax())
    longer = lengths[lengths > commonest]
    if len(longer) <= len(lengths) / 10 and not (longer % commonest).any():  # A lost flag joins two episodes.
        longest = commonest
    last_rows = (starts + lengths - 1)[lengths == longest]
    marked = int(terminals[last_rows].sum())
    if longest < 2 or marked < 2 or marked <= len(last_rows) / 2:  # Otherwise the log tells the two apart.
        return 0
    window = max(1, longest // 4)
    rate = (np.count_nonzero((lengths >= longest - window) & (lengths < longest)) + 0.1) / window
    ties = marked - 1
    log_chance = ties * math.log(rate) - math.lgamma(ties + 1)  # A bound on the Poisson tail.
    if log_chance > math.log(0.01):
        return 0
    # An ending that pays as no other step does is a goal, or a batch's yield, and nothing lies beyond it.
    changes = np.abs(np.nan_to_num(np.diff(rewards)))
    others = changes[~ends[:-1] & ~ends[1:]]
    return 0 if len(others) and changes[last_rows - 1].mean() > 3 * np.quantile(others, 0.99) else longest


def only_limits(terminals: Array, ends: Array, at_limit: Array) -> bool:
    """Whether the few other terminals all end episodes whose start was not logged, so may be at the limit too."""
    starts = starts_of(ends)
    others = np.flatnonzero(terminals & ~at_limit)
    first_rows = starts[np.searchsorted(starts, others, "right") - 1]
    return bool(len(others) <= terminals.sum() / 4 and not terminals[first_rows[first_rows > 0] - 1].any())
