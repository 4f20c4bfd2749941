"""Check the arrays that a dataset is made from, naming the key and row of whatever is wrong."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from leadline.data.schema import Array
from leadline.errors import InputError

MIN_ROWS = 100
# Beyond this a value cannot be squared in float32. In logs it is a stand-in for "no reading".
MAX_MAGNITUDE = 1e19
_CHUNK_ROWS = 1 << 15


def chunks(rows: int) -> Iterator[slice]:
    """Slices small enough that working on one needs little memory and stays in cache."""
    return (slice(start, min(start + _CHUNK_ROWS, rows)) for start in range(0, rows, _CHUNK_ROWS))


def numeric(key: str, values: ArrayLike) -> Array:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{key} has rows of different lengths. Every row needs the same columns.") from error
    if array.dtype.kind not in "biuf" or array.ndim == 0:
        raise InputError(f"{key} must be an array of numbers with a row per step, not {array.dtype} {array.shape}.")
    return array


def check_lengths(arrays: Mapping[str, Array]) -> None:
    rows = len(arrays["observations"])
    for key, array in arrays.items():
        if len(array) != rows:
            raise InputError(f"{key} has {len(array)} rows but observations has {rows}. Each needs one row per step.")
    if rows < MIN_ROWS:
        raise InputError(f"The dataset has {rows} rows, and at least {MIN_ROWS} are needed. Log more steps.")


def matrix(key: str, array: Array) -> Array:
    """Rows by columns, in float32 if it came so and otherwise in float64, so that no precision is lost."""
    if array.ndim > 2 or array.size == 0:
        raise InputError(f"{key} has shape {array.shape}, but must be rows by columns. Images are not supported.")
    array = array.reshape(len(array), -1).astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)
    if not (array.min() > -MAX_MAGNITUDE and array.max() < MAX_MAGNITUDE):
        rows, columns = np.nonzero(~(np.abs(array) < MAX_MAGNITUDE))
        where = f"row {rows[0]}" + f", column {columns[0]}" * (array.shape[1] > 1)
        raise InputError(
            f"{key} is {array[rows[0], columns[0]]} at {where} ({len(rows)} such values in all). Values must be "
            f"finite and under {MAX_MAGNITUDE:g} in size: repair those rows or remove their episodes."
        )
    return array


def vector(key: str, array: Array) -> Array:
    if array.size != len(array):
        raise InputError(f"{key} has shape {array.shape}, but must have one value per row.")
    return matrix(key, array.reshape(-1))[:, 0]


def flags(key: str, array: Array) -> Array:
    values = vector(key, array)
    if len(odd := np.flatnonzero((values != 0) & (values != 1))):
        raise InputError(f"{key} is {values[odd[0]]:g} at row {odd[0]}, but must be 0 or 1.")
    return np.asarray(values == 1)
