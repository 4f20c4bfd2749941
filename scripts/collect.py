"""`leadline collect`."""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
from gymnasium import spaces
from rich.progress import track

from leadline.console import figure, messages, show
from leadline.data.columns import MIN_ROWS
from leadline.data.dataset import Dataset
from leadline.data.frames import check_room
from leadline.data.limits import check_size
from leadline.data.writer import write_d4rl
from leadline.engine.options import Compile
from leadline.engine.population import check_seeds
from leadline.engine.runtime import choose_runtime
from leadline.errors import InputError
from leadline.evaluation.simulator import check_fits, make_env, recording_env
from leadline.jobs.collection import Row, as_dataset, at_random, following, play
from leadline.jobs.loading import RunPath, load_policy
from leadline.jobs.online.defaults import sac_from_nothing
from leadline.jobs.online.interaction import interact
from leadline.parts import Using


def collect(
    env: str,
    out: str | Path,
    policy: RunPath = "random",
    rows: int = 100_000,
    steps: int = 20_000,
    replay: bool = False,
    seed: int = 0,
    device: str | None = None,
    compile: Compile = "auto",
    using: Using = (),
    pixels: bool = False,
) -> Dataset:
    """Make a dataset by playing in a Gymnasium environment.

    Args:
        env: The environment's id.
        out: A new file, in D4RL's layout: .hdf5, or .npz.
        policy: `random`, `sac` to train one online first, or a run's folder.
        rows: Steps to record.
        steps: Steps for which SAC learns before recording starts.
        replay: Record all that SAC experiences while it learns, for `rows` steps.
        seed: Decides the starting states and the actions.
        device: Where SAC learns.
        compile: Whether SAC's update is compiled.
        using: Parts of your own that the run was trained with.
        pixels: Record the environment's frames, at 64 by 64, as the observations. The policy still sees states.
    """
    path = Path(out)
    check_seeds(seed)
    if path.exists():
        raise InputError(f"{path} already exists, and a dataset is never overwritten. Choose another --out.")
    if path.suffix.lower() not in (".hdf5", ".h5", ".npz"):
        raise InputError(f"--out must end in .hdf5, .h5 or .npz, not {path.suffix!r}.")
    if rows < MIN_ROWS:
        raise InputError(f"--rows must be at least {MIN_ROWS}, not {rows}.")
    if replay and policy != "sac":
        raise InputError("--replay keeps what SAC saw while learning, so it needs --policy sac.")
    steps = rows if replay else steps

    rng = np.random.default_rng(seed)
    check_room(rows * pixels)
    loaded = None if policy in ("random", "sac") else load_policy(policy, using=using)
    if loaded is not None and loaded.schema.cameras:
        raise InputError("The policy of a run with cameras cannot collect. Name one that was trained on states.")
    film = recording_env(env) if pixels else None
    with closing(film or make_env(env)) as simulator:
        width = 2 * spaces.flatdim(simulator.observation_space) + spaces.flatdim(simulator.action_space)
        check_size(rows, width, 4 * width * rows)
        if policy == "sac":
            sac = sac_from_nothing(simulator, steps, seed, choose_runtime(device, "auto", compile, steps))
            played = interact(simulator, sac)
            if not replay:
                with film.paused() if film else nullcontext():
                    deque(_shown(played, "learning", steps), maxlen=0)
                played = play(simulator, following(sac.policy, rng), seed + 1)
        elif loaded is None:
            played = play(simulator, at_random(simulator, rng), seed)
        else:
            check_fits(env, simulator, loaded.schema)
            played = play(simulator, following(loaded, rng), seed)
        with closing(_shown(played, "collecting", rows)) as shown:
            data = as_dataset(simulator, shown, rows)
            next(shown, None)
    states, data = data.observations, film.instead_of_states(data) if film else data
    write_d4rl(data, path, states if film and film.draw else None)
    show(f"Wrote {path}: {rows:,} rows, {len(data.returns):,} episodes, mean return {figure(data.returns.mean())}.")
    return data


def _shown(rows: Iterator[Row], title: str, total: int) -> Generator[Row, None, None]:
    yield from track(islice(rows, total), title, total, console=messages, refresh_per_second=2)
