"""Which frames belong to each row of a dataset, and the columns that stand for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leadline.data import columns
from leadline.data.frames import Reel, are_frames, as_array
from leadline.data.reading import Contents
from leadline.data.schema import Array, Cameras
from leadline.errors import InputError, unknown

# The name of the camera whose frames are the observations themselves.
OBSERVATIONS = "observations"


@dataclass(frozen=True)
class Footage:
    """Numbers on the reel, shaped (row, camera)."""

    reel: Reel
    now: Array
    after: Array | None
    """Those of the next observations, if the log has them."""

    @property
    def cameras(self) -> Cameras:
        return Cameras(tuple(self.reel.shapes), tuple(self.reel.shapes.values()))

    @property
    def following(self) -> Array:
        return np.r_[self.now[1:], self.now[-1:]] if self.after is None else self.after

    def take(self, rows: Array) -> "Footage":
        return Footage(self.reel, self.now[rows], self.following[rows])

    def checksums(self) -> Array:
        return self.reel.checksums_of(np.c_[self.now, self.following])

    @staticmethod
    def joined(parts: Sequence["Footage | None"]) -> "Footage | None":
        """End to end, if every part has frames."""
        filmed = [part for part in parts if part is not None]
        if len(filmed) < len(parts):
            return None
        if len({part.cameras.names for part in filmed}) > 1:
            raise InputError(f"The datasets have different cameras: {[list(part.cameras.names) for part in filmed]}.")
        reel = Reel()
        numbers = np.hstack([reel.extend(part.reel) + np.stack([part.now, part.following]) for part in filmed])
        return Footage(reel, *numbers)


def footage_in(given: dict[str, Any], images: Mapping[str, ArrayLike] | Footage | None) -> tuple[Footage | None, bool]:
    """The frames among the arguments of a `Dataset`, and whether they are all that it observes.

    If they are, their sketches take their place in `given`, for working out where episodes end.
    """
    seen = given["observations"] = as_array("observations", given["observations"])
    footage = images if isinstance(images, Footage) else _recorded(seen, given.get("next_observations"), images or {})
    if footage is None or not (are_frames(seen.shape) or seen.shape[1:] == (0,)):
        return footage, False
    given["observations"] = footage.reel.sketches(footage.now)
    if footage.after is not None:
        given["next_observations"] = footage.reel.sketches(footage.after)
    else:
        given.pop("next_observations", None)
    return footage, True


def _recorded(seen: Array, following: ArrayLike | None, images: Mapping[str, ArrayLike]) -> Footage | None:
    cameras = {str(name): as_array(str(name), frames) for name, frames in images.items()}
    if OBSERVATIONS in cameras:
        raise InputError(f"A camera among the images cannot be called {OBSERVATIONS!r}. Give it another name.")
    cameras = {OBSERVATIONS: seen} | cameras if are_frames(seen.shape) else cameras
    if not cameras:
        return None
    columns.check_lengths(cameras | {OBSERVATIONS: seen})
    reel = Reel()
    now, after = np.hstack([reel.add_array(name, frames) for name, frames in cameras.items()]).astype(np.int64), None
    if following is not None and list(cameras) == [OBSERVATIONS]:
        after = reel.add_array(OBSERVATIONS, as_array("next_observations", following)).astype(np.int64)
    return Footage(reel, now, after)


def with_footage(contents: Contents, reel: Reel) -> Contents:
    """A reader gives each camera as a column of frame numbers among the observations. This takes them out again."""
    names: Sequence[str] = contents["observation_names"]
    cameras = [names.index(camera) for camera in reel.shapes]
    kept = [column for column in range(len(names)) if column not in cameras]
    seen = {key: contents[key] for key in ("observations", "next_observations") if contents.get(key) is not None}
    now, *after = (matrix[:, cameras].astype(np.int64) for matrix in seen.values())
    footage = Footage(reel, now, after[0] if after and after[0].min() >= 0 else None)
    vectors = {key: matrix[:, kept] for key, matrix in seen.items()}
    return contents | vectors | {"images": footage, "observation_names": [names[column] for column in kept]}


def chosen_keys(shapes: Mapping[str, Sequence[int]], observations: Sequence[str], images: Sequence[str]) -> list[str]:
    """Of a file's observation keys: those named, or else all vectors, and then the cameras. With neither, all."""
    if missing := [key for key in (*observations, *images) if key not in shapes]:
        raise unknown("observation key", missing[0], shapes)
    if wrong := [key for key in images if not are_frames(shapes[key])]:
        raise InputError(f"{wrong[0]} has shape {tuple(shapes[wrong[0]])}, so it holds no frames for --images.")
    vectors = [key for key, shape in shapes.items() if not are_frames(shape)]
    return list(dict.fromkeys([*(observations or vectors), *images])) or list(shapes)
