"""d3rlpy's HDF5 files. Neither version stores an episode's last next observation."""

import numpy as np

from leadline.data.readers.archive import Archive, join_episodes, side_by_side
from leadline.data.reading import Contents


def read_version_1(archive: Archive) -> Contents:
    required = {name: name for name in ("observations", "actions", "rewards", "terminals", "discrete_action")}
    contents = archive.read_as(required, {"episode_terminals": "timeouts"})
    contents["action_type"] = "discrete" if contents.pop("discrete_action") else "continuous"
    if "timeouts" in contents:  # `terminals` can also be set on the row before an episode's last.
        contents["terminals"] = np.ravel(contents["terminals"]) * np.ravel(contents["timeouts"])
    return contents


def read_version_2(archive: Archive) -> Contents:
    """The file does not name its action type. d3rlpy stores discrete actions, and only those, as integers."""
    count = int(archive.read(["num_episodes"])["num_episodes"])
    parts = [name.removeprefix("observations_0") for name in archive.entries if name.startswith("observations_0_")]
    parts = sorted(parts, key=lambda suffix: int(suffix[1:])) or [""]
    arrays = archive.read(
        name
        for i in range(count)
        for name in (*(f"observations_{i}{part}" for part in parts), f"actions_{i}", f"rewards_{i}", f"terminated_{i}")
    )
    episodes = []
    for i in range(count):
        observations, _ = side_by_side({part: arrays[f"observations_{i}{part}"] for part in parts})
        episode = {"observations": observations, "actions": arrays[f"actions_{i}"], "rewards": arrays[f"rewards_{i}"]}
        episodes.append((episode, bool(arrays[f"terminated_{i}"])))
    contents = join_episodes(episodes)
    actions = contents["actions"]
    return contents | {"action_type": "discrete" if actions.dtype.kind in "iu" and actions[0].size == 1 else None}
