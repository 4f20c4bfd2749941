"""What values each action can take: a range, a few levels, or one column of choices."""

from collections.abc import Sequence

import numpy as np

from leadline.data.reading import ActionType, action_types
from leadline.data.schema import Array
from leadline.errors import InputError

MAX_CHOICES = 1000


def kinds(actions: Array, given: ActionType | Sequence[ActionType] | None) -> list[ActionType]:
    """The type of each column of `actions`, as they were stored."""
    words, count = action_types(given), actions[0].size
    if not words and actions.dtype.kind != "f" and count == 1:
        raise InputError(
            "actions is one column of integers, which could be choices or amounts. Say which, with "
            "--action-type discrete or --action-type continuous (action_type= in Python)."
        )
    if len(words) not in (0, 1, count):
        raise InputError(f"There are {len(words)} action types for {count} actions. Give one, or one for each.")
    return list(words) if len(words) == count else [words[0] if words else "continuous"] * count


def levels(actions: Array, stepped: Sequence[bool], names: Sequence[str]) -> tuple[tuple[float, ...], ...]:
    """The logged values of the columns that are `stepped`, in the form of `Schema.levels`."""
    found = [tuple(np.unique(column).tolist() if flag else ()) for column, flag in zip(actions.T, stepped, strict=True)]
    for name, values in zip(names, found, strict=True):
        if len(values) > MAX_CHOICES:
            raise InputError(f"{name} has {len(values)} values, over the limit of {MAX_CHOICES}. Is it continuous?")
    return tuple(found) if any(found) else ()


def two_valued(actions: Array) -> list[bool]:
    """Whether each column has exactly two logged values, as a switch does."""
    low, high = actions.min(0), actions.max(0)
    return list((low < high) & ((actions == low) | (actions == high)).all(0))
