"""Datasets made from others that have been checked already: some rows of one, or several end to end."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.footage import Footage
from leadline.data.schema import Array, Schema
from leadline.errors import InputError

# Begins the name of each column that says which robot or plant a row is from.
VARIANT = "variant#"
_PER_ROW = ("observations", "actions", "rewards", "terminals", "timeouts", "next_known", "action_log_probs", "times")


def own_columns(schema: Schema) -> list[int]:
    """The observations that were logged."""
    return [column for column, name in enumerate(schema.observations) if not name.startswith(VARIANT)]


def check_columns(wanted: Schema, found: Schema, whose: str, other: str = "the data") -> None:
    """Refuse, by name, columns that are missing, extra or in another order."""
    observations = [[schema.observations[column] for column in own_columns(schema)] for schema in (wanted, found)]
    for kind, (expected, given) in {
        "observations": observations,
        "actions": [wanted.encoded_actions, found.encoded_actions],
    }.items():
        if expected == given:
            continue
        sides = (whose, expected, given), (other, given, expected)
        only = [(side, [name for name in own if name not in others]) for side, own, others in sides]
        causes = [f"only {side} has {', '.join(map(repr, names))}" for side, names in only if names]
        cause = ", and ".join(causes) or f"{whose} has them in the order {expected}, and {other} has {given}"
        raise InputError(f"The {kind} do not match: {cause}. Give the same columns in the same order.")


def rows_of(data: Dataset, rows: Array) -> Dataset:
    """These rows, which are in order. An episode is cut short wherever its next row is left out."""
    part = _bare(data)
    for name in _PER_ROW:
        setattr(part, name, None if getattr(data, name) is None else getattr(data, name)[rows])
    part._next, part.footage = data.following(rows), data.footage and data.footage.take(rows)
    part.timeouts |= np.r_[np.diff(rows) > 1, True] & ~part.terminals
    return part


def joined(parts: Sequence[Dataset]) -> Dataset:
    """They have the same columns. The result allows any action that one of them does, and is otherwise as the first."""
    whole = _bare(parts[0])
    for name in _PER_ROW:
        arrays = [getattr(part, name) for part in parts]
        setattr(whole, name, None if any(each is None for each in arrays) else np.concatenate(arrays))
    whole._next = np.concatenate([part.next_observations for part in parts])
    whole.footage = Footage.joined([part.footage for part in parts])
    whole.timeouts[np.cumsum([len(part) for part in parts]) - 1] = True
    whole.timeouts &= ~whole.terminals
    schemas = [part.schema for part in parts]
    low, high = np.min([each.low for each in schemas], 0), np.max([each.high for each in schemas], 0)
    levels = whole.schema.levels if all(each.levels == whole.schema.levels for each in schemas) else ()
    whole.schema = replace(whole.schema, low=tuple(low.tolist()), high=tuple(high.tolist()), levels=levels)
    return whole


def described_as(data: Dataset, next_observations: Array, **arrays: Array) -> Dataset:
    """Other rows with the same columns, as an environment gave them: each has its next observation."""
    other = _bare(data)
    vars(other).update(arrays, _next=next_observations, next_known=np.ones(len(next_observations), bool), times=None)
    other.timeouts = np.r_[other.timeouts[:-1], True] & ~other.terminals
    return other


def _bare(data: Dataset) -> Dataset:
    """A copy without what held only of the original's rows."""
    bare = copy.copy(data)
    bare.source, bare.unrepaired, bare.teleports = None, None, data.teleports[:0]
    vars(bare).pop("observation_scale", None)
    return bare
