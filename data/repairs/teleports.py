"""Steps on which the state is moved by something other than its dynamics, such as a reset that nothing marks."""

import numpy as np

from leadline.data.columns import chunks
from leadline.data.episodes import evenly, jumps
from leadline.data.schema import Array

# Sizes are in units of a column's large ordinary step, its 90th percentile.
UNUSUAL, JUMP, LONE_JUMP = 3, 10, 30
# How many rows after a switch is thrown a jump may still be its effect.
DELAY = 5


def teleports(observations: Array, following: Array, actions: Array, inner: Array, context: list[int]) -> Array:
    """The rows, among `inner`, whose step is a teleport. `following[row]` is what came after a row.

    A teleport dwarfs the steps on either side, in columns that are otherwise always moving. Set points and switches
    are not always moving, and explain a jump that follows them. Impacts come in all sizes, and teleports do not.
    """
    rows = np.flatnonzero(inner)
    if len(rows) < 50:
        return rows[:0]
    sample = evenly(rows, 5000)
    ordinary = np.abs(following[sample] - observations[sample])
    unit = np.quantile(ordinary, 0.9, axis=0)
    moving = (ordinary > 0).mean(0) > 0.5
    moving[context] = False
    if not moving.any():
        return rows[:0]
    unit = np.where(moving, unit, np.inf).astype(observations.dtype)

    def sizes(at: Array) -> Array:
        at = np.clip(at, 0, rows[-1])
        return np.asarray(np.abs(following[at] - observations[at]) / unit * inner[at, None])

    large = []
    for chunk in chunks(rows[-1] + 1):
        steps = following[chunk] - observations[chunk]
        large.append(chunk.start + np.unique(np.flatnonzero(np.abs(steps, out=steps) > UNUSUAL * unit) // len(unit)))
    at = np.concatenate(large)
    at = at[inner[at]]
    own = sizes(at)
    own *= own > UNUSUAL * np.maximum(sizes(at - 1) * (at > 0)[:, None], sizes(at + 1) * (at < rows[-1])[:, None])
    ranked = np.sort(np.c_[np.zeros(len(at)), own], axis=1)

    together = _stand_apart(ranked[:, -2], JUMP, most=len(rows) / 15)
    alone = np.zeros(len(at), bool)
    for column in np.unique(own.argmax(1)[(ranked[:, -1] > LONE_JUMP) & ~together]):
        jumps = _stand_apart(own[:, column], LONE_JUMP, most=len(rows) / 200)
        alone |= jumps & _is_displaced(observations[:, column], following[at, column], at, unit[column])
    found = at[together | alone]
    # A reset of most of the state also draws a new goal, so there the goal is no explanation.
    is_most = ((own > UNUSUAL).sum(1) > max(2, moving.sum() / 2))[together | alone]
    return np.asarray(found[~(switched(actions, found) | (switched(observations, found + 1, ~moving) & ~is_most))])


def _stand_apart(sizes: Array, least: float, most: float) -> Array:
    """The sizes over `least`, if they are few and are not just the tail of the smaller ones."""
    jumps = sizes > least
    between = np.count_nonzero((sizes > UNUSUAL) & ~jumps)
    return np.asarray(jumps & (2 * between <= jumps.sum() <= most))


def _is_displaced(values: Array, after: Array, at: Array, unit: float) -> Array:
    """One column alone may wrap round, bounce, or be a noisy reading of something that moves in steps."""
    head = values[:20_000]
    wanders = np.median(np.abs(head[16:] - head[:-16])) > 2 * np.median(np.abs(np.diff(head)))
    wraps = (after < values.min() + unit) | (after > values.max() - unit)
    bounces = (after * values[at] < 0) & (np.abs(after / np.where(values[at], values[at], 1) + 0.7) < 0.4)
    return np.asarray(wanders & ~wraps & ~bounces)


def switched(matrix: Array, rows: Array, columns: Array | slice = slice(None)) -> Array:
    """Whether one of `columns` made a move such as it seldom makes on reaching each row, or shortly before."""

    def moves(at: Array) -> Array:
        at = np.clip(at, 1, len(matrix) - 1)
        return np.asarray(np.abs(matrix[at] - matrix[at - 1])[:, columns])

    limit = 2 * UNUSUAL * np.quantile(moves(evenly(np.arange(min(len(matrix), 10**6)), 5000)), 0.9, axis=0)
    return np.asarray(np.any([(moves(rows - back) > limit).any(1) for back in range(DELAY)], axis=0))


def unexplained_jumps(observations: Array, actions: Array, ends: Array, context: list[int]) -> Array:
    """Rows after which most of the state jumps, with no switch or set point to explain it. They may be resets."""
    sample = evenly(np.arange(len(ends) - 1), 5000)
    moving = (observations[sample + 1] != observations[sample]).mean(0) > 0.1
    moving[context] = False
    rows = jumps(observations if moving.all() else observations[:, moving], ends) if moving.any() else sample[:0]
    return np.asarray(rows[~(switched(actions, rows) | switched(observations, rows + 1, ~moving))])
