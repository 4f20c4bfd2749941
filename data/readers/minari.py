"""Minari datasets, by folder or by id."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from leadline.data.footage import OBSERVATIONS, chosen_keys
from leadline.data.frames import Reel
from leadline.data.limits import check_size
from leadline.data.readers.archive import join_episodes, side_by_side
from leadline.data.reading import Contents, Reading
from leadline.data.schema import Array
from leadline.errors import InputError
from leadline.extras import needs_extra

with needs_extra("minari", "Reading a Minari dataset"):
    import minari
    from minari.storage.datasets_root_dir import get_dataset_path


def locate(dataset_id: str) -> Path:
    """The dataset's folder in Minari's own store, downloading it if it is not there."""
    folder = Path(get_dataset_path(dataset_id))
    if not (folder / "data").is_dir():
        try:
            minari.download_dataset(dataset_id)
        except Exception as error:  # Each of Minari's remotes raises errors of its own.
            raise InputError(f"There is no such file, and Minari could not download it ({error}).") from error
    return folder


def read(folder: Path, reading: Reading, reel: Reel) -> Contents:
    """`folder` holds metadata.json. `reading` may name the keys to keep of a Dict observation; by default, all."""
    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if not {"observation_space", "action_space"} <= metadata.keys():
            raise InputError(
                "Its metadata has no spaces, so Minari would import and run the code that it names. If you trust it, "
                "save it again with a current Minari."
            )
        contents = _contents(minari.MinariDataset(folder), reading, reel)
        if spec := metadata.get("eval_env_spec") or metadata.get("env_spec"):
            made = json.loads(spec)
            contents |= {"env": made["id"], "env_steps": made.get("max_episode_steps")}
            contents["env_arguments"] = {k: v for k, v in (made.get("kwargs") or {}).items() if k != "render_mode"}
        if {"ref_min_score", "ref_max_score"} <= metadata.keys():
            contents["reference_scores"] = float(metadata["ref_min_score"]), float(metadata["ref_max_score"])
    except InputError:
        raise
    except (OSError, KeyError, ValueError, AssertionError, ImportError) as error:
        raise InputError(f"Minari could not read it ({error!r}).") from error
    return contents


def _contents(dataset: minari.MinariDataset, reading: Reading, reel: Reel) -> Contents:
    space, action_space = dataset.observation_space, dataset.action_space
    if not isinstance(action_space, spaces.Box | spaces.Discrete):
        raise InputError(f"Its actions are a {type(action_space).__name__}. Only Box and Discrete are supported.")
    if reading.observations or reading.images:
        available = space.spaces if isinstance(space, spaces.Dict) else {}
        shapes = {key: (0, *(part.shape or ())) if _is_camera(part) else (0,) for key, part in available.items()}
        space = spaces.Dict(
            [(key, available[key]) for key in chosen_keys(shapes, reading.observations, reading.images)]
        )
    width = 2 * _width(space) + spaces.flatdim(action_space)
    check_size(dataset.total_steps, width, 8 * width * dataset.total_steps)

    episodes = []
    names: list[str] = []
    for episode in dataset.iterate_episodes():
        observations, names = side_by_side(dict(_leaves("", space, episode.observations, reel)))
        known = np.ones(len(episode.actions), bool)
        if len(observations) == len(known) > 0:  # Its final observation was not saved.
            observations, known[-1] = np.r_[observations, observations[-1:]], False
        arrays = {"observations": observations[:-1], "next_observations": observations[1:], "rewards": episode.rewards}
        arrays["next_known"] = known
        arrays["actions"] = np.reshape(episode.actions, (len(episode.actions), -1))
        episodes.append((arrays, bool(np.any(episode.terminations[-1:]))))
    contents = join_episodes(episodes) | {"observation_names": names, "family": "minari"}
    if isinstance(action_space, spaces.Discrete):
        return contents | {"action_choices": range(int(action_space.start), int(action_space.start + action_space.n))}
    low, high, actions = action_space.low.ravel(), action_space.high.ravel(), contents["actions"]
    holds = action_space.is_bounded() and (low <= actions).all() and (actions <= high).all()
    return contents | {"action_type": "continuous", "action_bounds": (low, high) if holds else None}


def _is_camera(space: spaces.Space[Any]) -> bool:
    """A small matrix, or one of other numbers than bytes, is only a vector that was folded."""
    is_grey = space.dtype == np.uint8 and len(space.shape or ()) == 2 and min(space.shape or ()) >= 32
    return isinstance(space, spaces.Box) and (len(space.shape) > 2 or is_grey)


def _width(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, space.values() if isinstance(space, spaces.Dict) else space))
    return 1 if _is_camera(space) else spaces.flatdim(space)


def _leaves(name: str, space: spaces.Space[Any], values: Any, reel: Reel) -> Iterator[tuple[str, Array]]:
    """In the order and encoding of Gymnasium's FlattenObservation."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(f"{name}_{key}" if name else str(key), part, values[key], reel)
    elif _is_camera(space):
        yield name or OBSERVATIONS, reel.add_array(name or OBSERVATIONS, np.asarray(values))
    elif isinstance(space, spaces.Discrete):
        yield name or "observation", np.eye(space.n, dtype=np.float32)[np.ravel(values) - space.start]
    elif isinstance(space, spaces.Box | spaces.MultiBinary) and len(space.shape) < 3:
        yield name or "observation", np.asarray(values)
    else:
        raise InputError(
            f"The observation {name or 'space'} is {space}. Keep only vectors and frames, with --observations KEY ..."
        )
