"""Sensors that stop dead and repeat their last reading."""

import numpy as np

from leadline.data.episodes import runs
from leadline.data.schema import Array

# The fewest equal readings that count as frozen, and the steps before them that must be lively.
SHORTEST, EVIDENCE = 20, 12


def frozen_values(observations: Array) -> dict[int, Array]:
    """For each column that has any, whether each row only repeats the reading at which it froze."""
    coarse = observations[:: SHORTEST // 3]
    same = coarse[1:] == coarse[:-1]
    suspects = np.flatnonzero((same[1:] & same[:-1]).any(0) & ~same.all(0))
    found = {int(column): _frozen(observations[:, column].astype(np.float64)) for column in suspects}
    return {column: rows for column, rows in found.items() if rows.any()}


def _frozen(values: Array) -> Array:
    steps, frozen = np.diff(values), np.zeros(len(values), bool)
    starts, lengths = runs(steps == 0)
    starts, lengths = starts[lengths >= SHORTEST - 1], lengths[lengths >= SHORTEST - 1]
    # Saturation and standstill come back to the same values.
    held = values[starts]
    _, which, times = np.unique(held, return_inverse=True, return_counts=True)
    odd = (times[which] == 1) & (held != 0) & (held > np.nanmin(values)) & (held < np.nanmax(values))
    if not odd.any():
        return frozen
    resolution, stopped = np.abs(steps[np.abs(steps) > 0]).min(), []
    for start, length in zip(starts[odd], lengths[odd], strict=True):
        if start >= EVIDENCE:
            beside = steps[start - EVIDENCE : start]
        elif len(starts) == 1:
            beside = steps[start + length + 1 :][:EVIDENCE][::-1]
        else:
            continue
        if len(beside) == EVIDENCE and _is_lively(beside, resolution):
            stopped.append((start, length))
    is_a_habit = len(stopped) < odd.sum() / 2 or (len(stopped) > 3 and lengths[odd].sum() > len(values) / 3)
    for start, length in () if is_a_habit else stopped:
        frozen[start + 1 : start + length + 1] = True
    return frozen


def _is_lively(steps: Array, resolution: float) -> bool:
    """Whether steps go on to the last, unlike a signal that settles, a coarse sensor or a set point's ramp."""
    sizes = np.abs(np.nan_to_num(steps))
    typical = np.median(sizes)
    is_ramp = np.median(np.abs(np.diff(sizes))) < typical / 50
    fades = sizes[-4:].max() < max(typical / 3, 2.5 * resolution)
    return bool(np.mean(sizes > 0) > 0.7 and not is_ramp and not fades)
