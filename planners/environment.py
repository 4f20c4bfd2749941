"""The pessimistic learned MDP as a Gymnasium environment, in the user's units, so that any agent can train in it."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from leadline.data.dataset import Dataset
from leadline.data.inputs import checked_actions
from leadline.data.schema import Array
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.mdp import NO_FLOOR
from leadline.dynamics.pessimism import Penalty, RewardRange
from leadline.dynamics.world import World
from leadline.planners.base import EitherConfig

Steps = tuple[Array, Array, Array, Array, dict[str, Any]]


class LearnedVectorEnv(VectorEnv[Array, Array, Array]):
    """Episodes begin where logged ones did, or with `anywhere` at any logged row, and are truncated after `horizon`.

    Discrete actions are positions in `schema.choices`. An episode that ends is reset by the next step.
    """

    def __init__(
        self, ensemble: Ensemble, data: Dataset, config: EitherConfig, num_envs: int, horizon: int, anywhere: bool
    ) -> None:
        schema, rewards = data.schema, RewardRange.of(data.rewards, data.terminals)
        pessimism: Callable[..., Any] = config.pessimism(rewards, ensemble.reference(config.uncertainty, True))
        self.world, self.schema = World(ensemble, config.uncertainty, pessimism), schema
        # An agent sees only rewards, so the floor on a penalised value becomes one on each penalised reward.
        self.floor = float(pessimism.floor) * (1 - config.discount) if isinstance(pessimism, Penalty) else NO_FLOOR
        self.starts = data.observations if anywhere else data.observations[data.starts]
        self.num_envs, self.horizon, self.metadata = num_envs, horizon, {"autoreset_mode": AutoresetMode.NEXT_STEP}

        self.dtype = np.float64 if data.observations.dtype == np.float64 else np.float32
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (len(schema.features),), self.dtype)
        if schema.discrete:
            self.single_action_space = spaces.Discrete(len(schema.choices))
        else:
            self.single_action_space = spaces.Box(np.array(schema.low, np.float32), np.array(schema.high, np.float32))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observations: Array | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.observations = self.np_random.choice(self.starts, self.num_envs).astype(float)
        self.ages, self.over = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self.observations.astype(self.dtype), {}

    def step(self, actions: Array) -> Steps:
        """`info` has each step's `uncertainty`, its `model_reward` before pessimism, and whether it `halted`."""
        if self.observations is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        schema, rng, going = self.schema, self.np_random, ~self.over
        if schema.discrete:
            actions = np.array(schema.choices)[np.reshape(actions, self.num_envs)]
        else:
            actions = checked_actions(actions, schema, self.num_envs).clip(schema.low, schema.high)
        step = self.world.step(self.observations, actions, rng)

        floor = np.where(step.halted, -np.inf, np.minimum(step.rewards, self.floor))
        rewards = np.where(going, np.maximum(step.rewards - step.penalties, floor), 0)
        self.observations = step.next_observations
        self.observations[self.over] = rng.choice(self.starts, int(self.over.sum()))
        self.ages = np.where(going, self.ages + 1, 0)
        terminated = going & (rng.random(self.num_envs) < step.terminals)
        truncated = going & ~terminated & (step.lost | (self.ages >= self.horizon))
        self.over = terminated | truncated
        info = {"uncertainty": step.uncertainty, "model_reward": step.rewards, "halted": step.halted}
        masks = {f"_{name}": going for name in info}
        return self.observations.astype(self.dtype), rewards, terminated, truncated, info | masks


class LearnedEnv(gymnasium.Env[Array, Any]):
    """The one episode of a `LearnedVectorEnv` of size one."""

    def __init__(self, episodes: LearnedVectorEnv) -> None:
        self.episodes = episodes
        self.observation_space, self.action_space = episodes.single_observation_space, episodes.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.episodes.np_random = self.np_random
        return self.episodes.reset()[0][0], {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self.episodes.step(np.asarray(action)[None])
        info = {name: values[0].item() for name, values in infos.items() if not name.startswith("_")}
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info
