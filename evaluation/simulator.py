"""Run policies in a Gymnasium environment."""

import warnings
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from leadline.data.dataset import Dataset
from leadline.data.history import History
from leadline.data.recorded import DataRecord
from leadline.data.relabel import NewReward
from leadline.data.schema import Array, Schema
from leadline.dynamics.latent.encoder import Encoder
from leadline.errors import InputError
from leadline.evaluation.filming import MUJOCO_ARGUMENTS, Filmed, Recording, Seeing, observes_frames, warn_if_strange
from leadline.evaluation.filming import Env as Env
from leadline.policies.policy import Policies

# For environments that set no limit of their own.
MOST_STEPS = 10_000
# Far from small seeds, which a dataset's own episodes may have used.
FIRST_SEED = 1_000_000


class Outcome(NamedTuple):
    """Each is shaped (population, episode)."""

    returns: Array
    discounted: Array


def make_env(name: str, data: Dataset | DataRecord | None = None, encoder: Encoder | None = None) -> Env:
    """The environment, with observations flattened into vectors. If `data` came from it, it is made as it was then.

    If `data` has cameras, the vectors are what `encoder` makes of the environment's frames.
    """
    schema = data.schema if data is not None else None
    if schema is None or schema.cameras is None:
        return _flattened(_made(name, data, drawn=False))
    return Seeing(Filmed(_made(name, data, drawn=True), schema, schema.cameras), schema, encoder)


def recording_env(name: str) -> Recording:
    return Recording(_flattened(_made(name, None, drawn=True)))


def _made(name: str, data: Dataset | DataRecord | None, drawn: bool) -> Env:
    is_mujoco = "mujoco" in str(gymnasium.registry[name].entry_point if name in gymnasium.registry else "")
    arguments: dict[str, Any] = dict(MUJOCO_ARGUMENTS) if drawn and is_mujoco else {}
    if data is not None and data.env == name:
        arguments |= data.env_arguments | {"max_episode_steps": data.env_steps}
    arguments["disable_env_checker"] = True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # Older versions are the ones that old data came from.
            if is_mujoco:
                _quieten_mujoco()
            env = gymnasium.make(name, **arguments)
            if drawn and not observes_frames(env.observation_space):
                env.close()
                env = gymnasium.make(name, render_mode="rgb_array", **arguments)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(f"The environment {name!r} cannot be made: {error}") from error
    if not isinstance(env.action_space, spaces.Box | spaces.Discrete):
        raise InputError(
            f"{name} has actions of the type {type(env.action_space).__name__}. Only Box and Discrete work."
        )
    if env.spec is None or env.spec.max_episode_steps is None:
        env = gymnasium.wrappers.TimeLimit(env, MOST_STEPS)
    return env


def _flattened(env: Env) -> Env:
    is_flat = isinstance(env.observation_space, spaces.Box) and len(env.observation_space.shape) == 1
    return env if is_flat else gymnasium.wrappers.FlattenObservation(env)


def _quieten_mujoco() -> None:
    """By default MuJoCo prints each warning and also appends it to a file in the working directory."""
    import mujoco

    def warn(message: str) -> None:
        warnings.warn(message, DeprecationWarning if "deprecated" in message else RuntimeWarning, stacklevel=1)

    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(warn)


def choices_of(space: spaces.Discrete[Any]) -> range:
    return range(int(space.start), int(space.start + space.n))


def check_fits(name: str, env: Env, schema: Schema) -> None:
    def describe(observations: int, actions: int, discrete: bool) -> str:
        return (
            f"{observations} observations and {f'{actions} continuous actions' if not discrete else 'discrete actions'}"
        )

    space = env.action_space
    offered = describe(spaces.flatdim(env.observation_space), spaces.flatdim(space), isinstance(space, spaces.Discrete))
    logged = describe(len(schema.observations), len(schema.actions), schema.discrete)
    if offered != logged:
        raise InputError(f"{name} has {offered}, but the data has {logged}. Name the environment that it came from.")
    if isinstance(space, spaces.Discrete) and not set(schema.choices) <= set(choices_of(space)):
        raise InputError(f"{name} has the actions {list(choices_of(space))}, but the data has {list(schema.choices)}.")


def schema_in(name: str, data: Dataset) -> Schema:
    """The data's schema with the environment's action bounds, unless the user gave some or it has none."""
    with closing(make_env(name, data)) as env:
        check_fits(name, env, data.schema)
        space = env.action_space
    if isinstance(space, spaces.Box) and space.is_bounded() and not data.bounds_given:
        return data.bounded(space.low.ravel(), space.high.ravel())
    return data.schema


def simulate(
    policies: Policies,
    name: str,
    episodes: int,
    seed: int = 0,
    discounts: Array | float = 1.0,
    new_reward: NewReward | None = None,
    data: Dataset | DataRecord | None = None,
) -> Outcome:
    """Every member plays the same starting states, side by side, with one policy call per step for all of them."""
    schema, shape = policies.schema, (len(policies), episodes)
    with ExitStack() as stack:
        playing = {key: stack.enter_context(make_env(name, data, policies.encoder)) for key in np.ndindex(shape)}
        stack.callback(warn_if_strange, list(playing.values()))
        space = playing[0, 0].action_space
        check_fits(name, playing[0, 0], schema)
        observations = np.zeros((*shape, len(schema.observations)))
        for key, env in playing.items():
            observations[key] = env.reset(seed=FIRST_SEED + seed + key[1])[0]

        history, encoded, act = History(schema), None, policies.episode()
        returns, discounted, weights = np.zeros(shape), np.zeros(shape), np.ones((len(policies), 1))
        score = new_reward and new_reward.stepwise()
        while playing:
            live, rewards = np.zeros(shape, bool), np.zeros(shape)
            live[tuple(np.transpose(list(playing)))] = True
            actions = act(history.features(observations, encoded), live)
            encoded, before = schema.encode(actions), observations.copy()
            for key, env in list(playing.items()):
                action = actions[key].astype(space.dtype).reshape(space.shape or ())
                observations[key], rewards[key], terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    del playing[key]
            if score is not None:
                lanes = (each.reshape(live.size, *each.shape[2:]) for each in (before, actions, observations, rewards))
                rewards = np.where(live, np.reshape(score(*lanes), shape), 0)
            returns += rewards
            discounted += weights * rewards
            weights *= np.reshape(discounts, (-1, 1))
    return Outcome(returns, discounted)
