"""robomimic's HDF5 files of demonstrations."""

import re

from leadline.data.footage import chosen_keys
from leadline.data.frames import are_frames
from leadline.data.readers.archive import Archive, join_episodes, side_by_side
from leadline.data.reading import Contents, Reading
from leadline.errors import InputError


def demos(archive: Archive) -> list[str]:
    matches = filter(None, (re.fullmatch(r"(data/demo_(\d+))/actions", name) for name in archive.entries))
    return [match[1] for match in sorted(matches, key=lambda match: int(match[2]))]


def read(archive: Archive, reading: Reading) -> Contents:
    """`reading.observations` are the observation keys; by default, all but the cameras, unless it has only those."""
    names = demos(archive)
    prefix = f"{names[0]}/obs/"
    shapes = {n.removeprefix(prefix): e.shape for n, e in sorted(archive.entries.items()) if n.startswith(prefix)}
    if not shapes:
        raise InputError("It has no observations. Add them with robomimic's dataset_states_to_obs.py.")
    keys = chosen_keys(shapes, *([key.lower() for key in given] for given in (reading.observations, reading.images)))
    cameras = [key for key in keys if are_frames(shapes[key])]

    groups = {"obs": "observations"}
    if f"{names[0]}/next_obs/{keys[0]}" in archive:
        groups["next_obs"] = "next_observations"
    flags = [leaf for leaf in ("rewards", "dones") if f"{names[0]}/{leaf}" in archive]
    leaves = ["actions", *flags, *(f"{group}/{key}" for group in groups for key in keys if key not in cameras)]
    arrays = archive.read(f"{demo}/{leaf}" for demo in names for leaf in leaves)

    episodes = []
    for demo in names:
        episode: Contents = {leaf: arrays[f"{demo}/{leaf}"] for leaf in ("actions", "rewards") if leaf in leaves}
        for group, ours in groups.items():
            places = {key: f"{demo}/{group}/{key}" for key in keys}
            frames = archive.observed({key: places[key] for key in cameras})
            parts = {key: frames[key] if key in frames else arrays[name] for key, name in places.items()}
            episode[ours], columns = side_by_side(parts)
        # `dones` can mark every step of success, or any last step. Only a last step that succeeded is an ending.
        episodes.append((episode, len(flags) == 2 and all((arrays[f"{demo}/{f}"][-1:] > 0).any() for f in flags)))
    return join_episodes(episodes) | {"observation_names": columns, "action_type": "continuous"}
