"""The pessimistic learned MDP as a Gymnasium environment, in the user's units, so that any agent can train in it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from leadline.data.dataset import Dataset
from leadline.data.inputs import checked_actions
from leadline.data.schema import Array
from leadline.dynamics.pessimism import RewardRange
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.world import World
from leadline.policies.method import Method

Steps = tuple[Array, Array, Array, Array, dict[str, Any]]


class LearnedVectorEnv(VectorEnv[Array, Array, Array]):
    """Episodes begin where logged ones did, or with `anywhere` at any logged row, and are truncated after `horizon`.

    Discrete actions are positions in `schema.choices`. An episode that ends is reset by the next step.
    """

    def __init__(
        self, dynamics: Dynamics, data: Dataset, method: Method, num_envs: int, horizon: int, anywhere: bool, width: int
    ) -> None:
        """Of `method`, only the pessimism and the discount are used. An agent sees the first `width` features."""
        schema, pessimism = data.schema, method.step_map(dynamics, RewardRange.of(data.rewards, data.terminals))
        self.world, self.schema = World(dynamics, data, pessimism.form.uncertainty, pessimism), schema
        self.discount, self.starts = method.discount, np.arange(len(data)) if anywhere else data.starts
        self.num_envs, self.horizon, self.metadata = num_envs, horizon, {"autoreset_mode": AutoresetMode.NEXT_STEP}

        self.width = width
        self.dtype = np.float64 if data.observations.dtype == np.float64 else np.float32
        self.single_observation_space = spaces.Box(-np.inf, np.inf, (width,), self.dtype)
        if schema.discrete:
            self.single_action_space = spaces.Discrete(len(schema.choices))
        else:
            self.single_action_space = spaces.Box(np.array(schema.low, np.float32), np.array(schema.high, np.float32))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observations: Array | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.states, self.observations = self._fresh(self.num_envs)
        self.ages, self.over = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self.observations[:, : self.width].astype(self.dtype), {}

    def _fresh(self, count: int) -> tuple[Array, Array]:
        rows = self.np_random.choice(self.starts, count)
        return self.world.start(rows, self.np_random), self.world.data.observations[rows].astype(float)

    def step(self, actions: Array) -> Steps:
        """`info` has each step's `uncertainty`, its `model_reward` before pessimism, and whether it `halted`."""
        if self.observations is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        schema, rng, going = self.schema, self.np_random, ~self.over
        if schema.discrete:
            actions = np.array(schema.choices)[np.reshape(actions, self.num_envs)]
        else:
            actions = checked_actions(actions, schema, self.num_envs).clip(schema.low, schema.high)
        step = self.world.step(self.states, actions, rng)

        # An agent sees only rewards, so the floor on a penalised value becomes one on each penalised reward.
        floor = np.where(step.halted, -np.inf, np.minimum(step.rewards, step.floors * (1 - self.discount)))
        rewards = np.where(going, np.maximum(step.rewards - step.penalties, floor), 0)
        self.states, self.observations = step.states, step.next_observations
        if self.over.any():
            self.states[self.over], self.observations[self.over] = self._fresh(int(self.over.sum()))
        self.ages = np.where(going, self.ages + 1, 0)
        terminated = going & (rng.random(self.num_envs) < step.terminals)
        truncated = going & ~terminated & (step.lost | step.cut | (self.ages >= self.horizon))
        self.over = terminated | truncated
        info = {"uncertainty": step.uncertainty, "model_reward": step.rewards, "halted": step.halted}
        masks = {f"_{name}": going for name in info}
        return self.observations[:, : self.width].astype(self.dtype), rewards, terminated, truncated, info | masks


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
