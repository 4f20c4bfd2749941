"""Values far outside all the rest of their column, which stand for no reading."""

from typing import Literal

import numpy as np

from leadline.data.columns import MAX_MAGNITUDE, extremes
from leadline.data.episodes import evenly, runs
from leadline.data.schema import Array

Role = Literal["sensor", "action", "reward"]
# What loggers write for no reading: rows of nines, the limits of integer types, and well logs' -999.25.
_NINES = [10**digits - rest for digits in range(3, 11) for rest in (1, 0.1, 0.01, 0.001)]
_LIMITS = [2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
CODES = np.array([-99, -99.9, -99.99, -999.25, *_NINES, *_LIMITS, *np.negative([*_NINES, *_LIMITS])], np.float32)
CODES = CODES[np.log10(np.abs(CODES)) % 1 != 0]  # In float32 the longest round to powers of ten.


def far_values(matrix: Array, role: Role) -> dict[int, Array]:
    """For each column that has any, whether each row's value is far outside the rest. NaN is passed over.

    How far depends on the `role`: a pulse is likelier in an action than in a sensor, and in a reward or a choice a
    rare large value is what matters most.
    """
    low, high = extremes(matrix)
    sample = np.sort(np.vstack([low, evenly(matrix, 2000), high]).astype(np.float64), axis=0)
    found = {}
    for column, ends in enumerate(zip(low, high, strict=True)):
        if _is_code(np.array(ends)).any() or any(map(len, _gaps(sample[:, column]))):
            far = _far(matrix[:, column].astype(np.float64), role)
            if far.any():
                found[column] = far
    return found


def _is_code(values: Array) -> Array:
    huge = np.abs(values) >= MAX_MAGNITUDE
    return np.asarray(huge | np.isin(np.where(huge, 0, values).astype(np.float32), CODES))


def _gaps(ordered: Array) -> tuple[Array, Array]:
    """Below and above the middle half, the values after which comes a gap wider than all that is nearer."""
    ordered = ordered[~np.isnan(ordered)]
    quarter = len(ordered) // 4
    sides = []
    for values in (ordered[::-1], ordered):
        outer = values[-quarter - 1 :]
        sides.append(outer[:-1][np.abs(np.diff(outer)) > np.abs(outer[:-1] - values[quarter : quarter + 1])])
    return sides[0], sides[1]


def _far(values: Array, role: Role) -> Array:
    coded = _is_code(values)
    others = np.where(coded, np.nan, values)
    if np.isnan(others).all():
        return np.asarray(np.abs(values) >= MAX_MAGNITUDE)
    low, high = _believed_range(others, role)
    # A column that is otherwise constant may be a switch, whose other position is full scale.
    above = (values > high + (high - low)) & (high > low)
    below = (values < low - (high - low)) | ((values < 0) & (low >= 0))
    return np.asarray((coded & (above | below | (np.abs(values) >= MAX_MAGNITUDE))) | (others < low) | (others > high))


def _believed_range(values: Array, role: Role) -> tuple[float, float]:
    """Grows from the middle of the column, taking in each group of values that could be real."""
    ordered = np.sort(values[~np.isnan(values)])
    below, above = _gaps(ordered)
    groups = [values < edge for edge in below], [values > edge for edge in above]
    low, high = (*below, ordered[0])[0], (*above, ordered[-1])[0]
    bands = [
        beyond & ~further for side in groups for beyond, further in zip(side, [*side[1:], np.False_], strict=False)
    ]
    while True:
        levels = len(np.unique(evenly(ordered[(ordered >= low) & (ordered <= high)])))
        outside = [band for band in bands if not low <= values[band][0] <= high]
        real = [values[band] for band in outside if _could_be_real(values, band, low, high, levels, role)]
        if not real:
            return low, high
        low, high = min(low, *map(np.min, real)), max(high, *map(np.max, real))


def _could_be_real(values: Array, band: Array, low: float, high: float, levels: int, role: Role) -> bool:
    """The more rows a group has, and the longer they last, the further off it must be to be doubted."""
    if low == high:
        return True
    own = values[band]
    distance = max(own.min() - high, low - own.max()) / (high - low)
    if role == "reward":
        return bool(distance < 1e7)
    if len(own) <= max(2, len(values) / 20) and runs(band)[1].max() <= 3:
        is_smooth = 0 < np.nanmedian(np.abs(np.diff(values))) < (high - low) / 30
        if levels >= 10 and role == "sensor" and is_smooth:
            return bool(distance < 2)
        return bool(distance < (100 if len(own) > 2 or levels < 10 else 5 if role == "sensor" else 10))
    return bool(distance < 1000 or own.min() < own.max())
