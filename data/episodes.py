"""Where episodes end, and which rows' next observations can be believed."""

import numpy as np

from leadline.data.columns import chunks
from leadline.data.scaling import Affine
from leadline.data.schema import Array

_SAMPLE_ROWS = 20_000
_USUAL_LIMITS = (50, 100, 150, 200, 280, 300, 500, 600, 700, 999, 1000)


def evenly(rows: Array, most: int = _SAMPLE_ROWS) -> Array:
    """At most `most` of `rows`, evenly spread."""
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)])


def runs(marked: Array) -> tuple[Array, Array]:
    """Where each run of marked rows starts, and how long it is."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    return edges[::2], edges[1::2] - edges[::2]


def continues(observations: Array, next_observations: Array, usable: Array) -> Array:
    """Whether each row's next observation is, up to rounding on the scale of the `usable` rows, the row after it."""
    sample = observations[evenly(usable)] if len(usable) else observations[:1]
    coarsest = min(observations.dtype, next_observations.dtype, key=lambda dtype: dtype.itemsize)
    tolerance = 1e-4 * sample.std(0, dtype=np.float64) + np.spacing(np.abs(sample).max(0).astype(coarsest))
    same = np.zeros(len(observations), bool)
    for chunk in chunks(len(observations) - 1):
        same[chunk] = (np.abs(next_observations[chunk] - observations[1:][chunk]) <= tolerance).all(1)
    return same


class JumpSize:
    """How far a step moves, in units of the spread of ordinary steps."""

    def __init__(self, observations: Array, next_observations: Array, ordinary: Array) -> None:
        self.observations, self.next_observations = observations, next_observations
        sample = evenly(ordinary)
        self.scale = Affine.of(next_observations[sample] - observations[sample])
        self.rare, self.unusual = np.quantile(self(sample), [0.97, 0.999])

    def __call__(self, rows: Array) -> Array:
        steps = self.scale.apply(self.next_observations[rows] - self.observations[rows])
        return np.asarray(np.sqrt(np.einsum("ij,ij->i", steps, steps)))


def believable(
    observations: Array, next_observations: Array, joined: Array, terminals: Array, timeouts: Array, given: Array
) -> Array:
    """Which of the `given` next observations are real. Many writers store the following reset on a last row.

    A reset shows either by being the next row's observation (`joined`) or, where episodes were sampled or
    reordered, by lying further away than any ordinary step goes. That is a habit of the writer and not of the row,
    so all terminal rows are judged together, and so are all timeouts.
    """
    flagged = terminals | timeouts
    known = given & ~(flagged & joined)
    if (flagged | ~given).all():
        return np.asarray(known)
    jump = JumpSize(observations, next_observations, np.flatnonzero(~flagged & given))
    for kind in (terminals, timeouts):
        rows = evenly(np.flatnonzero(kind & given))
        if len(rows) and (joined[rows].mean() >= 0.5 or np.median(jump(rows)) > jump.unusual):
            known[kind] = False
    return np.asarray(known)


def jumps(observations: Array, ends: Array, together: int = 2) -> Array:
    """The rows, other than `ends`, after which the state moves as only a reset would move it.

    One column that steps now and then is a switch or a set point, so a jump must also move most of the columns,
    and `together` of them far.
    An impact moves them all, but over several steps, so a jump must also dwarf the steps on either side.
    """
    rows = np.flatnonzero(~ends[:-1])
    if not len(rows):
        return rows
    sample = evenly(rows)
    ordinary = np.abs(observations[sample + 1] - observations[sample])
    unit = np.quantile(ordinary, 0.9, axis=0)
    if not (unit > 0).any():
        return rows[:0]
    gain = Affine(unit, unit).gain.astype(observations.dtype)

    def size(steps: Array) -> Array:
        return np.asarray(np.einsum("ij,j->i", steps, gain))

    limit, found = 4 * np.quantile(size(ordinary), 0.9), np.zeros(len(ends), bool)
    moving = np.count_nonzero(unit)
    for chunk in chunks(len(ends) - 1):
        steps = np.abs(observations[1:][chunk] - observations[chunk])
        large = np.flatnonzero(size(steps) > limit)
        moves = steps[large] * gain
        found[chunk][large] = ((moves > 1).sum(1) >= moving / 2) & ((moves > 6).sum(1) >= min(together, moving))
    rows = np.flatnonzero(found & ~ends)
    before, own, after = (np.clip(rows + offset, 0, len(ends) - 2) for offset in (-1, 0, 1))
    sizes = [size(np.abs(observations[at + 1] - observations[at])) for at in (before, own, after)]
    return np.asarray(rows[sizes[1] > 3 * np.maximum(sizes[0], sizes[2])])


def unflagged_resets(observations: Array, terminals: Array, together: int) -> Array:
    """Where a file with neither timeouts nor next observations was reset: at a usual time limit, or at any jump."""
    resets, age = np.zeros(len(terminals), bool), ages(terminals)
    if len(ordinary := np.flatnonzero(~terminals[:-1])):
        jump = JumpSize(observations, observations[1:], ordinary)
        for limit in _USUAL_LIMITS:
            due = ordinary[(age[ordinary] + 1) % limit == 0]
            if len(due) >= 3 and np.quantile(jump(evenly(due)), 0.25) > jump.rare:
                resets[due] = True
                break
    resets[jumps(observations, terminals | resets, together)] = True
    return resets


def starts_of(ends: Array) -> Array:
    """The first row of each episode."""
    return np.flatnonzero(np.r_[True, ends[:-1]])


def ages(ends: Array) -> Array:
    """Each row's position within its episode."""
    starts = starts_of(ends)
    return np.asarray(np.arange(len(ends)) - np.repeat(starts, np.diff(starts, append=len(ends))))
