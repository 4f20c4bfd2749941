"""What an encoder makes of a whole dataset, or of the frames that a user hands over."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages
from leadline.data.footage import Footage
from leadline.data.frames import FRAME, Reel, as_array, check_frames, pieces, resized
from leadline.data.inputs import checked_rows
from leadline.data.latents import filled, with_cameras
from leadline.data.schema import Array, Schema
from leadline.dynamics.latent.encoder import Encoder
from leadline.errors import InputError

# One camera's frame, or a dictionary of frames by camera with any other observations under this key.
Row = ArrayLike | Mapping[str, ArrayLike]
VECTORS = "vectors"


@torch.no_grad()
def over_frames(function: Callable[[Tensor], Tensor], reel: Reel, numbers: Array) -> Tensor:
    """A function of each row's frames, worked out a piece at a time. `numbers` are shaped (row, camera)."""
    found = None
    for piece in pieces((len(numbers), 4 * numbers.shape[1], *FRAME)):
        values = function(torch.from_numpy(reel[numbers[piece]]))
        found = values.new_empty(len(numbers), *values.shape[1:]) if found is None else found
        found[piece] = values
    assert found is not None
    return found


def distinct(numbers: Array) -> tuple[Array, Array]:
    """Of frame numbers shaped (..., camera): the different rows, and which of them each is."""
    rows = numbers.reshape(-1, numbers.shape[-1])
    _, first, which = np.unique(rows[:, 0], return_index=True, return_inverse=True)
    return rows[first], which.reshape(numbers.shape[:-1])


def rows_before(data: Dataset) -> Array:
    """An episode's first row stands in for the one before it, so it has no speed."""
    return np.asarray(np.arange(len(data)) - (ages(data.ends) > 0))


def hash_of(footage: Footage) -> str:
    return hashlib.sha256(footage.checksums().tobytes()).hexdigest()


def _columns(now: Array, before: Array) -> Array:
    """As `Cameras.columns` names them, from two rows of latents that each end in their strangeness."""
    return np.concatenate([now[..., :-1], now[..., :-1] - before[..., :-1], now[..., -1:]], -1)


def encoded(data: Dataset, encoder: Encoder) -> Dataset:
    """The data with its cameras' columns filled in. None of the frames that the encoder was fitted to is strange."""
    assert data.footage is not None
    numbers, which = distinct(np.stack([data.footage.now, data.footage.following]))
    seen = over_frames(lambda frames: torch.cat(encoder(frames), 1), data.footage.reel, numbers).numpy()
    if encoder.about.familiar == hash_of(data.footage):
        seen[:, -1] = 0
    now, after = seen[which]
    return filled(data, _columns(now, now[rows_before(data)]), _columns(after, now), encoder)


def is_raw(given: Any, schema: Schema) -> bool:
    """Whether these observations are meant as frames, and not as the vectors that were made of them."""
    if schema.cameras is None or isinstance(given, Mapping):
        return schema.cameras is not None
    array, widths = as_array("observations", given), (len(schema.observations), len(schema.features))
    return array.dtype == np.uint8 or not (array.ndim in (1, 2) and array.shape[-1] in widths)


class Sight:
    """Turns an episode's frames into observations, a step at a time. A step may be that of many episodes."""

    def __init__(self, encoder: Encoder, schema: Schema) -> None:
        self.encoder, self.schema, self.cameras = encoder, schema, encoder.about.cameras
        self.last: Array | None = None

    def latents(self, row: Row) -> Array:
        """With the strangeness last. Frames may be of any size, and are resized as the logs' were."""
        parts, frames, is_one = self._parts(row, self.cameras.names), [], True
        for name, logged in zip(self.cameras.names, self.cameras.shapes, strict=True):
            array = as_array(name, parts[name])
            array = array[None] if (is_one := array.ndim <= len(logged)) else array
            check_frames(name, array.shape[1:], array.dtype)
            frames.append(resized(array))
        if len({len(each) for each in frames}) > 1:
            raise InputError("Each camera needs the same number of frames.")
        with torch.inference_mode():
            blocks = torch.from_numpy(np.stack(frames, 1)).split(256)
            found = torch.cat([torch.cat(self.encoder(block), 1) for block in blocks]).numpy()
        return found[0] if is_one else found

    def next_row(self, row: Row) -> Array:
        """The values of `schema.observations`."""
        width = len(self.schema.vectors)
        parts = self._parts(row, (*self.cameras.names, *[VECTORS] * bool(width)))
        now = self.latents(parts)
        vectors = checked_rows(VECTORS, parts[VECTORS], width) if width else np.empty((*now.shape[:-1], 0))
        before = now if self.last is None else self.last
        if not vectors.shape[:-1] == now.shape[:-1] == before.shape[:-1]:
            raise InputError("The frames, their vectors and the frames before them must have the same number of rows.")
        self.last = now
        return with_cameras(vectors, _columns(now, before), self.schema)

    def _parts(self, row: Row, keys: tuple[str, ...]) -> Mapping[str, ArrayLike]:
        parts = row if isinstance(row, Mapping) else {keys[0]: row}
        if not parts.keys() >= set(keys):
            raise InputError(f"An observation here is a dictionary with the keys {list(keys)}.")
        return parts
