"""Check what a user hands to a trained policy or model."""

import numpy as np
from numpy.typing import ArrayLike

from leadline.data.schema import Array, Schema
from leadline.errors import InputError


def shaped_rows(key: str, values: ArrayLike, width: int) -> Array:
    """One row of this width, or many."""
    array = np.asarray(values, np.float64)
    if array.ndim not in (1, 2) or array.shape[-1] != width:
        raise InputError(f"{key} has shape {array.shape}, but must be ({width},) or (rows, {width}).")
    return array


def checked_rows(key: str, values: ArrayLike, width: int) -> Array:
    """The same, all finite: a non-finite value must never turn into a plausible answer."""
    array = shaped_rows(key, values, width)
    if not np.isfinite(array).all():
        row, column = np.argwhere(~np.isfinite(np.atleast_2d(array)))[0]
        raise InputError(f"{key} is not finite at row {row}, column {column}.")
    return array


def checked_actions(actions: ArrayLike, schema: Schema, rows: int) -> Array:
    """The encoded actions of this many rows."""
    array = np.asarray(actions, np.float64)
    if len(schema.actions) == 1:
        array = array.reshape(-1, 1)
    array = np.atleast_2d(checked_rows("actions", array, len(schema.actions)))
    if len(array) != rows:
        raise InputError(f"There are {len(array)} actions for {rows} observations.")
    if schema.discrete and not np.isin(array, schema.choices).all():
        raise InputError(f"Actions must be among {list(schema.choices)}.")
    return schema.encode(array[:, 0]) if schema.discrete else array
