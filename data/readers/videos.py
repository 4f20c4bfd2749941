"""The videos of a LeRobot dataset: one for each episode in version 2, and for several in version 3."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from leadline.console import say
from leadline.data.frames import Reel, check_room
from leadline.data.schema import Array
from leadline.errors import InputError, unknown
from leadline.extras import needs_extra

with needs_extra("cameras", "Reading videos"):
    import av

# The table's columns that say where a row's frame is.
PLACES = ["episode_index", "timestamp"]


class Videos:
    def __init__(self, folder: Path, wanted: Sequence[str]) -> None:
        """A camera may go by the last part of its key."""
        self.folder = folder
        try:
            self.info: dict[str, Any] = json.loads((folder / "meta" / "info.json").read_bytes())
            self.fps, features = float(self.info["fps"]), self.info["features"]
            keys = [key for key, feature in features.items() if feature["dtype"] == "video"]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"--images needs a LeRobot dataset's folder, with a sound meta/info.json ({error!r})."
            ) from error
        if not keys:
            raise InputError("It has no videos. Frames that are stored within Parquet files are not read.")
        self.keys = [next((key for key in keys if f".{key}".endswith(f".{name}")), "") for name in wanted]
        if "" in self.keys:
            raise unknown("camera", wanted[self.keys.index("")], keys)

    def film(self, episodes: Array, times: Array, reel: Reel) -> dict[str, Array]:
        """By camera, the number on the reel of each row's frame."""
        if not np.isfinite(episodes + times).all():
            raise InputError(f"Some rows have no {' or no '.join(PLACES)}, so their frames cannot be found.")
        check_room(len(times) * len(self.keys))
        places = {key: self._places(key, np.unique(episodes).astype(int).tolist()) for key in self.keys}
        say(f"Decoding {len(times) * len(places):,} frames.")
        numbers = {key: np.empty((len(times), 1), np.float32) for key in places}
        for key, videos in places.items():
            for path, starts in videos.items():
                rows = np.flatnonzero(np.isin(episodes, list(starts)))
                moments = times[rows] + [starts[episode] for episode in episodes[rows]]
                order = np.argsort(moments, kind="stable")
                numbers[key][rows[order]] = reel.add(key, self._frames(path, moments[order]))
        return numbers

    def _places(self, key: str, episodes: list[int]) -> dict[Path, dict[int, float]]:
        """Each video, with the second at which each of its episodes begins."""
        videos: dict[Path, dict[int, float]] = {}
        try:
            listed, chunk = self._listed(key), int(self.info.get("chunks_size", 1000))
            for episode in episodes:
                own = listed[episode] if listed else {"episode_index": episode, "episode_chunk": episode // chunk}
                path = self.folder / self.info["video_path"].format(video_key=key, **own)
                videos.setdefault(path, {})[episode] = own.get("from_timestamp", 0.0)
        except (KeyError, ValueError, IndexError, AttributeError) as error:
            raise InputError(f"Its meta folder does not say where the videos of {key} are ({error!r}).") from error
        if missing := [path for path in videos if not path.is_file()]:
            raise InputError(
                f"The video {missing[0]} is missing, and so are {len(missing) - 1} others. Copy them again."
            )
        return videos

    def _listed(self, key: str) -> dict[int, dict[str, Any]]:
        """Version 3's table of episodes."""
        names = {f"videos/{key}/{name}": name for name in ("chunk_index", "file_index", "from_timestamp")}
        return {
            row["episode_index"]: {name: row[column] for column, name in names.items()}
            for path in sorted((self.folder / "meta" / "episodes").rglob("*.parquet"))
            for row in parquet.read_table(path, columns=["episode_index", *names]).to_pylist()
        }

    def _frames(self, path: Path, moments: Array) -> Iterator[Array]:
        """The frame at each of these rising times. A neighbour never stands in for one that is lost."""
        found, slack = 0, 0.5 / self.fps
        try:
            # Opened here and named as MP4, it cannot be a playlist that leads the decoder to other files or hosts.
            with path.open("rb") as file, av.open(file, "r", format="mp4") as video:
                for frame in video.decode(video=0):
                    if found == len(moments) or frame.is_corrupt or frame.time > moments[found] + slack:
                        break
                    while found < len(moments) and abs(frame.time - moments[found]) <= slack:
                        found += 1
                        yield frame.to_ndarray(format="rgb24")[None]
        except (av.FFmpegError, IndexError) as error:
            raise InputError(
                f"The video {path} is damaged, or only a Git LFS pointer ({error}). Copy it again."
            ) from error
        if found < len(moments):
            raise InputError(
                f"The video {path} is damaged or cut short: it has no frame at {moments[found]:.2f} s. Copy it again."
            )
