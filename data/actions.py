"""What values each action can take: a range, a few levels, or one column of choices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from leadline.data.columns import extremes
from leadline.data.reading import ActionType, action_types
from leadline.data.schema import Array
from leadline.data.steps import Cite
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
    low, high = extremes(actions)
    return list((low < high) & ((actions == low) | (actions == high)).all(0))


def choices(values: Array, given: Sequence[int] | None, cite: Cite) -> tuple[int, ...]:
    """The values that one discrete action can take: those `given`, or else those logged."""
    allowed = np.unique(np.round(values) if given is None else given)
    if len(odd := np.flatnonzero(~np.isin(values, allowed))):
        wanted = "whole numbers" if given is None else f"among {allowed.tolist()}"
        raise InputError(
            f"The action is {values[odd[0]]:g} at {cite([odd[0]])[0]}, but discrete actions must be {wanted}."
        )
    if len(allowed) > MAX_CHOICES:
        raise InputError(f"{len(allowed)} discrete actions is over the limit of {MAX_CHOICES}. Are they continuous?")
    return tuple(allowed.astype(np.int64).tolist())


def bounds(
    actions: Array, low: ArrayLike | None, high: ArrayLike | None, names: Sequence[str], cite: Cite
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A bound for each action. They must hold the logged actions, and None means as logged."""
    least, most = extremes(actions)
    low, high = least if low is None else low, most if high is None else high
    try:
        low, high = (np.broadcast_to(np.asarray(bound, float), len(names)) for bound in (low, high))
    except ValueError:
        raise InputError(f"Give one action bound, or one for each of the {len(names)} actions.") from None
    if not np.isfinite([low, high]).all():
        raise InputError("Action bounds must be finite.")
    slack = 1e-3 * np.abs(high - low)
    if (least < low - slack).any() or (most > high + slack).any():
        row, column = np.argwhere((actions < low - slack) | (actions > high + slack))[0]
        raise InputError(
            f"{names[column]} is {actions[row, column]:g} at {cite([row])[0]}, outside its bounds of "
            f"{low[column]:g} to {high[column]:g}. Log the action that was applied, or give wider bounds."
        )
    return tuple(low.tolist()), tuple(high.tolist())
