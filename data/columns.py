"""Check the arrays that a dataset is made from, naming the key and row of whatever is wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from leadline.data.schema import Array
from leadline.errors import InputError

PER_ROW = ["observations", "actions", "rewards", "terminals", "timeouts"]
PER_ROW += ["next_observations", "next_known", "action_log_probs"]
MIN_ROWS = 100
# Beyond this a value cannot be squared in float32. In logs it is a stand-in for "no reading".
MAX_MAGNITUDE = 1e19
_CHUNK_ROWS = 1 << 15


def chunks(rows: int) -> Iterator[slice]:
    """Slices small enough that working on one needs little memory and stays in cache."""
    return (slice(start, min(start + _CHUNK_ROWS, rows)) for start in range(0, rows, _CHUNK_ROWS))


def extremes(matrix: Array) -> tuple[Array, Array]:
    """Each column's least and greatest value, passing over NaN. NumPy is far quicker at this over long rows."""
    folded = len(matrix) // 64 * 64 if matrix.flags.c_contiguous else 0
    wide, width = matrix[:folded].reshape(-1, 64 * matrix.shape[1]), matrix.shape[1]
    low, high = (
        pick.reduce(np.vstack([pick.reduce(wide).reshape(-1, width), matrix[folded:]]) if folded else matrix)
        for pick in (np.fmin, np.fmax)
    )
    return low, high


def row_hashes(*matrices: Array) -> Array:
    """A 64-bit number for each row, equal where the values in these matrices are."""
    rng, hashes = np.random.default_rng(0), np.zeros(len(matrices[0]), np.uint64)
    for matrix in matrices:
        odd = rng.integers(2**63, size=matrix.shape[1], dtype=np.uint64) * np.uint64(2) + np.uint64(1)
        for chunk in chunks(len(matrix)):
            bits = np.add(matrix[chunk], 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 makes -0 into 0.
            hashes[chunk] += (bits ^ (bits >> np.uint64(32))) @ odd
    return hashes


def numeric(key: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{key} has rows of different lengths. Every row needs the same columns.") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{key} must be an array of numbers with a row per step, not {array.dtype} {array.shape}.")
    return array


def check_lengths(arrays: Mapping[str, Array], least: int = MIN_ROWS) -> None:
    rows = len(arrays["observations"])
    for key, array in arrays.items():
        if len(array) != rows:
            raise InputError(f"{key} has {len(array)} rows but observations has {rows}. Each needs one row per step.")
    if rows < least:
        raise InputError(f"The dataset has {rows} rows, and at least {least} are needed. Log more steps.")


def matrix(key: str, array: Array, limit: float = MAX_MAGNITUDE) -> Array:
    """Rows by columns, in float32 if it came so and otherwise in float64, so that no precision is lost."""
    if array.ndim > 2 or array.size == 0:
        raise InputError(f"{key} has shape {array.shape}, but must be rows by columns.")
    array = array.reshape(len(array), -1).astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    if not (array.min() > -limit and array.max() < limit):
        rows, columns = np.nonzero(~(np.abs(array) < limit))
        where = f"row {rows[0]}" + f", column {columns[0]}" * (array.shape[1] > 1)
        raise InputError(
            f"{key} is {array[rows[0], columns[0]]} at {where} ({len(rows)} such values in all). Values must be "
            f"finite and under {MAX_MAGNITUDE:g} in size: repair those rows or remove their episodes."
        )
    return array


def vector(key: str, array: Array, limit: float = MAX_MAGNITUDE) -> Array:
    if array.size != len(array):
        raise InputError(f"{key} has shape {array.shape}, but must have one value per row.")
    return matrix(key, array.reshape(-1), limit)[:, 0]


def flags(key: str, array: Array) -> Array:
    values = vector(key, array)
    if len(odd := np.flatnonzero((values != 0) & (values != 1))):
        raise InputError(f"{key} is {values[odd[0]]:g} at row {odd[0]}, but must be 0 or 1.")
    return np.asarray(values == 1)


def names(kind: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"{kind}_{column}" for column in range(count))
    if len(given) != count:
        raise InputError(f"There are {len(given)} {kind} names for {count} columns.")
    if repeated := [name for name, times in Counter(given).items() if times > 1]:
        raise InputError(f"The {kind} {repeated[0]!r} is named twice.")
    return tuple(str(name) for name in given)
