"""robomimic's HDF5 files of demonstrations."""

import re

from leadline.data.readers.archive import Archive, join_episodes, side_by_side
from leadline.data.reading import Contents, Reading
from leadline.errors import InputError, unknown


def demos(archive: Archive) -> list[str]:
    matches = filter(None, (re.fullmatch(r"(data/demo_(\d+))/actions", name) for name in archive.entries))
    return [match[1] for match in sorted(matches, key=lambda match: int(match[2]))]


def read(archive: Archive, reading: Reading) -> Contents:
    """`reading.observations` are the observation keys; by default, all but the images."""
    names = demos(archive)
    prefix = f"{names[0]}/obs/"
    available = [
        n.removeprefix(prefix) for n, e in archive.entries.items() if n.startswith(prefix) and len(e.shape) < 3
    ]
    if not available:
        raise InputError("It has no low-dimensional observations. Add them with robomimic's dataset_states_to_obs.py.")
    keys = [key.lower() for key in reading.observations] or sorted(available)
    if missing := [key for key in keys if key not in available]:
        raise unknown("observation key", missing[0], available)

    groups = {"obs": "observations"}
    if f"{names[0]}/next_obs/{keys[0]}" in archive:
        groups["next_obs"] = "next_observations"
    flags = [leaf for leaf in ("rewards", "dones") if f"{names[0]}/{leaf}" in archive]
    leaves = ["actions", *flags, *(f"{group}/{key}" for group in groups for key in keys)]
    arrays = archive.read(f"{demo}/{leaf}" for demo in names for leaf in leaves)

    episodes = []
    for demo in names:
        episode: Contents = {leaf: arrays[f"{demo}/{leaf}"] for leaf in ("actions", "rewards") if leaf in leaves}
        for group, ours in groups.items():
            episode[ours], columns = side_by_side({key: arrays[f"{demo}/{group}/{key}"] for key in keys})
        # `dones` can mark every step of success, or any last step. Only a last step that succeeded is an ending.
        episodes.append((episode, len(flags) == 2 and all((arrays[f"{demo}/{f}"][-1:] > 0).any() for f in flags)))
    return join_episodes(episodes) | {"observation_names": columns, "action_type": "continuous"}
