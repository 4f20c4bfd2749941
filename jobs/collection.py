"""Record play in an environment."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from leadline.data.dataset import Dataset
from leadline.data.history import History
from leadline.data.schema import Array
from leadline.errors import InputError
from leadline.evaluation.simulator import Env, choices_of
from leadline.policies.policy import Policy

# From an observation, and whether it is an episode's first, to an action and its log-probability (NaN if it has none).
Behaviour = Callable[[Array, bool], tuple[Array, float]]


class Row(NamedTuple):
    observations: Array
    actions: Array
    rewards: float
    terminals: bool
    timeouts: bool
    next_observations: Array
    action_log_probs: float


def at_random(env: Env, rng: np.random.Generator) -> Behaviour:
    space = env.action_space
    if isinstance(space, spaces.Discrete):
        return lambda *_: (np.asarray(space.start + rng.integers(space.n)), -float(np.log(space.n)))
    assert isinstance(space, spaces.Box)
    if not space.is_bounded():
        raise InputError("This environment's actions have no bounds, so there is no uniform random action.")
    low, high = space.low.ravel(), space.high.ravel()
    log_density = -float(np.log((high - low)[high > low]).sum())
    return lambda *_: (rng.uniform(low, high), log_density)


def following(policy: Policy, rng: np.random.Generator) -> Behaviour:
    """Samples the policy if it is stochastic."""
    history, previous = History(policy.schema), None

    def behave(observation: Array, first: bool) -> tuple[Array, float]:
        nonlocal previous
        features = history.features(observation, None if first else previous)
        action, log_prob = policy.sample(features, rng) if policy.actor.stochastic else (policy.act(features), np.nan)
        previous = policy.schema.encode(np.asarray(action))
        return action, float(log_prob)

    return behave


def play(env: Env, behaviour: Behaviour, seed: int) -> Iterator[Row]:
    """Steps without end, one episode after another."""
    space = env.action_space
    observation, first = np.array(env.reset(seed=seed)[0], np.float32), True
    while True:
        action, log_prob = behaviour(observation, first)
        action = np.asarray(action, space.dtype)
        after, reward, terminated, truncated, _ = env.step(copy.copy(action.reshape(space.shape or ())[()]))
        after = np.array(after, np.float32)
        yield Row(observation, action, float(reward), bool(terminated), bool(truncated), after, log_prob)
        first = bool(terminated or truncated)
        observation = np.array(env.reset()[0], np.float32) if first else after


def as_dataset(env: Env, rows: Iterator[Row], count: int) -> Dataset:
    """The next `count` rows."""
    first = next(rows)
    arrays = [np.empty((count, *np.shape(value)), np.asarray(value).dtype) for value in first]
    for index in range(count):
        for array, value in zip(arrays, next(rows) if index else first, strict=True):
            array[index] = value
    *required, log_probs = arrays
    space = env.action_space
    bounded = isinstance(space, spaces.Box) and space.is_bounded()
    return Dataset(
        *required,
        action_log_probs=None if np.isnan(log_probs).any() else log_probs,
        action_type="continuous",
        repair=False,
        action_choices=choices_of(space) if isinstance(space, spaces.Discrete) else None,
        action_bounds=(space.low.ravel(), space.high.ravel()) if isinstance(space, spaces.Box) and bounded else None,
    )
