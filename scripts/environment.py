"""`leadline.learned_env`."""

from pathlib import Path
from typing import Any

from leadline.data.dataset import Dataset
from leadline.data.load import load_dataset
from leadline.errors import InputError, unknown
from leadline.jobs.execute import split_options
from leadline.jobs.loading import RunPath, reusable_dynamics
from leadline.planners.base import EitherConfig
from leadline.planners.environment import LearnedEnv, LearnedVectorEnv

SETTINGS = ("form", "uncertainty", "penalty", "allowance", "floor", "threshold", "quantile", "margin", "discount")


def learned_env(
    run: RunPath,
    data: str | Path | Dataset,
    num_envs: int | None = None,
    horizon: int | None = None,
    anywhere: bool = False,
    **options: Any,
) -> LearnedEnv | LearnedVectorEnv:
    """A run's model as a Gymnasium environment.

    Args:
        run: A run with an ensemble.
        data: The logs, which give starting states and the range of rewards.
        num_envs: With this, a `VectorEnv` of that many episodes.
        horizon: Steps after which an episode is truncated. By default, those of the longest logged one.
        anywhere: Start from any logged row, instead of from where episodes began.
        options: The pessimism, by the names in `SETTINGS`, and fields of `Reading`.
    """
    reading, settings = split_options(options)
    for name in settings.keys() - set(SETTINGS):
        raise unknown("setting", name, SETTINGS)
    if any(count is not None and count < 1 for count in (num_envs, horizon)):
        raise InputError("num_envs and horizon must be at least 1.")
    config, data = EitherConfig().changed(settings), load_dataset(data, **reading)
    horizon = horizon or int(data.lengths.max())
    episodes = LearnedVectorEnv(reusable_dynamics(run, data), data, config, num_envs or 1, horizon, anywhere)
    return LearnedEnv(episodes) if num_envs is None else episodes
