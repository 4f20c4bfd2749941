"""NeoRL's npz files."""

import numpy as np

from leadline.data import columns
from leadline.data.episodes import ages
from leadline.data.readers.archive import Archive
from leadline.data.reading import Contents
from leadline.errors import InputError

KEYS = {"obs": "observations", "next_obs": "next_observations", "action": "actions", "reward": "rewards"}


def recognises(archive: Archive) -> bool:
    return all(name in archive for name in (*KEYS, "done"))


def read(archive: Archive) -> Contents:
    contents = archive.read_as(KEYS | {"done": "terminals"}, {"index": "starts"})
    done = columns.flags("done", contents["terminals"])
    starts = np.ravel(contents.pop("starts", [])).astype(np.int64)
    if len(outside := starts[(starts < 0) | (starts > len(done))]):
        raise InputError(f"index has the row {outside[0]}, but there are {len(done)} rows.")
    ends = done.copy()
    ends[starts[starts > 0] - 1] = True
    # `done` is also set at the time limit, which shows as several episodes sharing the greatest length.
    age = ages(ends)
    limit = int(age.max()) + 1 if np.count_nonzero(age == age.max()) > 1 else None
    return contents | {"timeouts": ends, "time_limit": limit}
