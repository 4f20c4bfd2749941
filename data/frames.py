"""Camera frames: checked, resized once, and kept on disk as uint8, so that there may be more than fit in memory."""

import math
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leadline.data.schema import Array
from leadline.errors import InputError

SIZE = 64
FRAME = (SIZE, SIZE, 3)
# While they are read, frames go by their numbers among the float32 columns, which holds up to here.
MAX_FRAMES = 2**24
MAX_SIDE, PIECE_BYTES = 8192, 8 << 20
_COLOURS = (1, 3, 4)


def are_frames(shape: Sequence[int]) -> bool:
    """Whether an array with a row for each step has pictures for rows."""
    return len(shape) > 2


def channels_first(shape: Sequence[int]) -> bool:
    """Of one frame."""
    return len(shape) == 3 and shape[0] in _COLOURS and shape[2] not in _COLOURS


def check_frames(key: str, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    """`shape` is one frame's."""
    sides = shape[1:] if channels_first(shape) else shape[:2]
    coloured = len(shape) == 3 and (channels_first(shape) or shape[2] in _COLOURS)
    if not (len(shape) == 2 or coloured) or not all(8 <= side <= MAX_SIDE for side in sides):
        raise InputError(
            f"{key} has rows of shape {tuple(shape)}, which are neither vectors nor frames. A frame is (height, "
            f"width), with 1, 3 or 4 colours before or after, and its sides are 8 to {MAX_SIDE:,} pixels."
        )
    if dtype != np.uint8:
        raise InputError(
            f"{key} holds frames of {dtype}, but they must be uint8. If they run from 0 to 1, convert them with "
            "(255 * frames).round().astype('uint8')."
        )


def as_array(key: str, frames: ArrayLike) -> Array:
    try:
        return np.asarray(frames)
    except ValueError as error:
        raise InputError(f"{key} has rows of different sizes. Every row needs the same columns or pixels.") from error


def resized(frames: Array) -> Array:
    """Checked frames as (row, SIZE, SIZE, 3). They are squeezed, not cropped, and any alpha is dropped."""
    frames = frames[..., None] if frames.ndim == 3 else frames
    frames = (frames.transpose(0, 2, 3, 1) if channels_first(frames.shape[1:]) else frames)[..., :3]
    if frames.shape[1:3] != (SIZE, SIZE):
        import torch

        planes = torch.from_numpy(np.require(frames, requirements=["C", "W"])).permute(0, 3, 1, 2)
        planes = torch.nn.functional.interpolate(planes, (SIZE, SIZE), mode="bilinear", antialias=True)
        frames = planes.permute(0, 2, 3, 1).numpy()
    return np.array(np.broadcast_to(frames, (len(frames), *FRAME)), order="C")


def pieces(shape: Sequence[int]) -> Iterator[slice]:
    """Runs of an array's frames that are small, before and after resizing."""
    step = max(1, PIECE_BYTES // max(math.prod(shape[1:]), math.prod(FRAME)))
    return (slice(first, min(first + step, shape[0])) for first in range(0, shape[0], step))


def check_room(frames: int) -> None:
    needed, free = frames * math.prod(FRAME), shutil.disk_usage(tempfile.gettempdir()).free
    if frames > MAX_FRAMES:
        raise InputError(f"It has {frames:,} frames, over the limit of {MAX_FRAMES:,}. Use a part of it.")
    if needed > free:
        raise InputError(
            f"Its {frames:,} frames need {needed / 1e9:,.1f} GB in {tempfile.gettempdir()}, and {free / 1e9:,.1f} GB "
            "is free. Set TMPDIR to a larger disk."
        )


class Reel:
    """The resized frames of all of a dataset's cameras, by number, in a temporary file."""

    def __init__(self) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}
        """Each camera's frames as they were logged."""
        self.checksums: list[int] = []

    @cached_property
    def file(self) -> Any:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @property
    def at_hand(self) -> bool:
        return "file" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets the latents, and needs no frames."""
        return {name: value for name, value in vars(self).items() if name != "file"}

    def add(self, camera: str, parts: Iterable[Array]) -> Array:
        """Append these runs of frames, and return a column of their numbers."""
        first = len(self.checksums)
        for part in parts:
            check_frames(camera, part.shape[1:], part.dtype)
            if part.shape[1:] != self.shapes.setdefault(camera, part.shape[1:]):
                raise InputError(
                    f"{camera} has frames of unequal size: {self.shapes[camera]} and {part.shape[1:]}. "
                    "One camera's frames must all be alike."
                )
            if len(self.checksums) + len(part) > MAX_FRAMES:
                check_room(len(self.checksums) + len(part))
            small = resized(part)
            self.file.seek(0, 2)
            self.file.write(small.data)
            self.checksums += [zlib.crc32(frame) for frame in small]
        return np.arange(first, len(self.checksums), dtype=np.float32)[:, None]

    def add_array(self, camera: str, frames: Array) -> Array:
        check_room(len(frames))
        return self.add(camera, (frames[piece] for piece in pieces(frames.shape)))

    def extend(self, other: "Reel") -> int:
        """Append all of another's frames, and return the number of the first."""
        check_room(len(other.checksums))
        other.file.seek(0)
        self.file.seek(0, 2)
        shutil.copyfileobj(other.file, self.file)
        self.shapes, self.checksums = other.shapes | self.shapes, self.checksums + other.checksums
        return len(self.checksums) - len(other.checksums)

    def checksums_of(self, numbers: Array) -> Array:
        return np.asarray(np.array(self.checksums, np.uint32)[numbers])

    def __getitem__(self, numbers: Array) -> Array:
        if not self.at_hand:
            raise InputError("A dataset's frames are not copied or pickled with it. Load it again.")
        frames = np.empty((numbers.size, *FRAME), np.uint8)
        for frame, number in zip(frames, numbers.ravel().tolist(), strict=True):
            self.file.seek(int(number) * frame.size)
            self.file.readinto(frame.data)
        return frames.reshape(*numbers.shape, *FRAME)

    def sketches(self, numbers: Array) -> Array:
        """Each colour's sum and centre of mass in each row's frames: enough to see where an episode breaks off."""
        ramp, parts = np.linspace(-1, 1, SIZE, dtype=np.float32), []
        moments = np.stack([np.ones(SIZE**2, np.float32), ramp.repeat(SIZE), np.tile(ramp, SIZE)])
        for piece in pieces((len(numbers), 4 * numbers.shape[1], *FRAME)):
            frames = self[numbers[piece]].reshape(-1, SIZE**2, 3).astype(np.float32)
            parts.append((moments @ frames).reshape(piece.stop - piece.start, -1))
        return np.concatenate(parts)
