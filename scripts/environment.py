"""`leadline.learned_env`."""

from typing import Any, Literal

from leadline.data.conforming import conformed
from leadline.data.load import Source, load_dataset
from leadline.dynamics.trained import THRESHOLD
from leadline.errors import InputError, unknown
from leadline.jobs.loading import RunPath, check_reusable, load_dynamics
from leadline.jobs.methods import configured
from leadline.jobs.prepare import split_options
from leadline.jobs.seeing import encoder_of, seen_by
from leadline.parts import Using
from leadline.planners.environment import LearnedEnv, LearnedVectorEnv
from leadline.planners.mopo import mopo
from leadline.planners.morel import morel

# An outside agent sees a halt only when it happens, so halting is at a bare threshold.
FORMS = {"penalty": mopo, "halt": morel.changed({"threshold": THRESHOLD, "hazard": 0, "discount": 0.99})}


def learned_env(
    run: RunPath,
    data: Source,
    num_envs: int | None = None,
    horizon: int | None = None,
    anywhere: bool = False,
    form: Literal["penalty", "halt"] = "penalty",
    using: Using = (),
    **options: Any,
) -> LearnedEnv | LearnedVectorEnv:
    """A run's model as a Gymnasium environment.

    Args:
        run: A run with an ensemble.
        data: The logs, which give starting states and the range of rewards.
        num_envs: With this, a `VectorEnv` of that many episodes.
        horizon: Steps after which an episode is truncated. By default, those of the longest logged one.
        anywhere: Start from any logged row, instead of from where episodes began.
        form: The pessimism: `mopo`'s penalty with its defaults, or a halt at every unknown step.
        using: The kind of model, if it is your own.
        options: The settings of that pessimism, its `discount`, and fields of `Reading`.
    """
    reading, settings = split_options(options)
    if form not in FORMS:
        raise unknown("form", form, FORMS)
    method = FORMS[form]
    allowed = [*method.parts()["pessimism"].hints(), "discount"]
    for name in settings.keys() - set(allowed):
        raise unknown(f"setting for form={form!r} called", name, allowed)
    if any(count is not None and count < 1 for count in (num_envs, horizon)):
        raise InputError("num_envs and horizon must be at least 1.")
    method, data = configured(method, settings), load_dataset(data, **reading)
    dynamics, horizon = load_dynamics(run, using), horizon or int(data.lengths.max())
    data = seen_by(data, encoder_of(run))
    width, data = len(data.schema.features), conformed(data, dynamics.schema, limits=False)
    check_reusable(dynamics, data)
    if method.pessimism and callable(measure := method.pessimism.uncertainty):
        dynamics.calibrate(data, measures=[measure])
    episodes = LearnedVectorEnv(dynamics, data, method, num_envs or 1, horizon, anywhere, width)
    return LearnedEnv(episodes) if num_envs is None else episodes
