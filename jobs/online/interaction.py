"""The loop of acting and learning, which `online`, each of `a3c`'s workers and `collect --policy sac` all run."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from leadline.data.schema import Array
from leadline.engine.noise import derive_seed
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import Row, at_random, play
from leadline.jobs.online.agent import Agent


def interact(env: Env, agent: Agent, may_step: Callable[[], bool] | None = None) -> Iterator[Row]:
    """Each step, once the agent has noticed it, until it has had all that it may.

    An episode's draws follow from the number of its first step. So between episodes there is no state to save but the
    agent's, whatever the environment.
    """
    may_step = may_step or (lambda: agent.played < agent.plan.steps)
    episode: Iterator[Row] | None = None
    while may_step():
        if episode is None:
            rng = np.random.default_rng(derive_seed(agent.seed, "episode", len(agent.experience)))
            episode = play(env, partial(_behave, env, agent, rng), int(rng.integers(2**31)))
        agent.experience.add(row := next(episode))
        agent.notice(env)
        episode = None if row.terminals or row.timeouts else episode
        yield row


def _behave(env: Env, agent: Agent, rng: np.random.Generator, features: Array, first: bool) -> tuple[Array, float]:
    return agent.explore(features, rng) if agent.begun else at_random(env, rng)(features, first)
