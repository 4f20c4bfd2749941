"""The columns that stand for a dataset's frames: making room for them, and filling them in."""

import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leadline.data.episodes import ages
from leadline.data.footage import Footage
from leadline.data.schema import Array, Cameras, Schema
from leadline.errors import InputError

if TYPE_CHECKING:
    from leadline.data.dataset import Dataset


def without_cameras(observations: Array, schema: Schema) -> Array:
    """Nor any history."""
    return np.delete(observations[..., : len(schema.observations)], schema.camera_columns, -1)


def with_cameras(vectors: Array, seen: Array, schema: Schema) -> Array:
    first = schema.camera_columns.start
    return np.concatenate([vectors[..., :first], seen, vectors[..., first:]], -1)


def make_room(data: "Dataset", footage: Footage, frames_alone: bool) -> None:
    """The last step of making a dataset that has frames."""
    if frames_alone:
        data.schema = replace(data.schema, observations=())
    # One frame shows no speed, so what follows an episode's first would teach the dynamics of something at rest.
    data.next_known = data.next_known & (ages(data.ends) > 0)
    if footage.after is None:
        data.next_known &= ~data.ends
    vars(data).update(vars(laid_out(data, footage.cameras)))


def laid_out(data: "Dataset", cameras: Cameras) -> "Dataset":
    """The same steps, with empty columns for these cameras' encoder."""
    if twice := [name for name in cameras.columns if name in data.schema.vectors]:
        raise InputError(f"The name {twice[0]!r} is needed for the cameras' own columns. Rename that observation.")
    names = list(data.schema.observations)
    names[data.schema.camera_columns] = cameras.columns
    schema = replace(data.schema, observations=tuple(names), cameras=cameras)
    empty = np.zeros((len(data), len(cameras.columns)), np.float32)
    return _rebuilt(data, schema, empty, empty, None)


def filled(data: "Dataset", now: Array, following: Array, encoder: Any) -> "Dataset":
    """The same steps, with what `encoder` saw in each row and after it."""
    return _rebuilt(data, data.schema, now, following, encoder)


def _rebuilt(data: "Dataset", schema: Schema, now: Array, following: Array, encoder: Any) -> "Dataset":
    changed = copy.copy(data)
    vars(changed).pop("observation_scale", None)
    changed.observations, changed._next = (
        with_cameras(without_cameras(rows, data.schema), seen, schema)
        for rows, seen in ((data.observations, now), (data.next_observations, following))
    )
    changed.schema, changed.encoder = replace(schema, history=0, padding=()), encoder
    if schema.history:
        changed = changed.with_history(schema.history)
        changed.source, changed.history_given = data.source, data.history_given
    return changed
