"""d3rlpy's HDF5 files. Neither version 1 nor 2 stores an episode's last next observation."""

import numpy as np

from leadline.data import columns
from leadline.data.episodes import starts_of
from leadline.data.readers.archive import Archive, join_episodes, side_by_side
from leadline.data.reading import Contents

_EPISODE = ("actions_{}", "rewards_{}", "terminated_{}")


def read_version_1(archive: Archive, repair: bool) -> Contents:
    required = {name: name for name in ("observations", "actions", "rewards", "terminals", "discrete_action")}
    contents = archive.read_as(required, {"episode_terminals": "timeouts"})
    contents["action_type"] = "discrete" if contents.pop("discrete_action") else "continuous"
    if "timeouts" in contents:  # `terminals` can also be set on the row before an episode's last.
        contents["terminals"] = np.ravel(contents["terminals"]) * np.ravel(contents["timeouts"])
    return _realigned(contents) if repair and "version" not in archive else contents


def _realigned(contents: Contents) -> Contents:
    """Before 1.0 a row held the reward for reaching it, so each episode began with 0 and ended with a bare state."""
    arrays = {key: columns.numeric(key, array) for key, array in contents.items() if key != "action_type"}
    columns.check_lengths(arrays, least=2)
    terminals = columns.flags("terminals", arrays["terminals"])
    ends = terminals | columns.flags("episode_terminals", arrays.get("timeouts", terminals))
    ends[-1] = True
    if arrays["rewards"][starts_of(ends)].any():
        return contents
    rows = np.flatnonzero(~ends)
    return contents | {
        **{key: arrays[key][rows] for key in ("observations", "actions")},
        **{"next_observations": arrays["observations"][rows + 1], "rewards": arrays["rewards"][rows + 1]},
        **{"terminals": terminals[rows + 1], "timeouts": ends[rows + 1]},
        "cite": lambda numbers: [f"row {row}" for row in rows[numbers]],
        "left_out": {"an episode's final observation": int(ends.sum())},
        "notes": ["d3rlpy before 1.0 stored each reward a row late. They were moved back."],
    }


def read_version_2(archive: Archive) -> Contents:
    """The file does not name its action type. d3rlpy stores discrete actions, and only those, as integers."""
    count = int(archive.read(["num_episodes"])["num_episodes"])
    parts = [name.removeprefix("observations_0") for name in archive.entries if name.startswith("observations_0_")]
    parts = sorted(parts, key=lambda suffix: int(suffix[1:])) or [""]
    cameras = [part for part in parts if count and len(archive.entries[f"observations_0{part}"].shape) == 4]
    leaves = [*(f"observations_{{}}{part}" for part in parts if part not in cameras), *_EPISODE]
    arrays = archive.read(leaf.format(i) for i in range(count) for leaf in leaves)
    episodes = []
    for i in range(count):
        seen = {f"observations{part}": arrays[f"observations_{i}{part}"] for part in parts if part not in cameras}
        seen |= archive.observed({f"observations{part}": f"observations_{i}{part}" for part in cameras})
        observations, names = side_by_side(seen)
        episode = {"observations": observations, "actions": arrays[f"actions_{i}"], "rewards": arrays[f"rewards_{i}"]}
        episodes.append((episode, bool(arrays[f"terminated_{i}"])))
    contents = join_episodes(episodes)
    if cameras:
        contents["observation_names"] = names
    actions = contents["actions"]
    return contents | {"action_type": "discrete" if actions.dtype.kind in "iu" and actions[0].size == 1 else None}
