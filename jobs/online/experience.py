"""What a learner has seen in an environment, in the form that its logs have."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any, Self, SupportsFloat

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from leadline.data.columns import MIN_ROWS
from leadline.data.dataset import Dataset
from leadline.data.history import History
from leadline.data.pieces import described_as
from leadline.data.relabel import NewReward, reward_formula
from leadline.data.schema import Array, Schema
from leadline.engine.record import Online
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import Row, as_dataset, at_random

EARLIER_EXPERIENCE = "experience.safetensors"


def schema_of(env: Env) -> Schema:
    """That of any dataset collected in it."""
    observation = np.zeros(spaces.flatdim(env.observation_space), np.float32)
    action, _ = at_random(env, np.random.default_rng(0))(observation, True)
    row = Row(observation, np.asarray(action, env.action_space.dtype), 0.0, False, True, observation, np.nan)
    return as_dataset(env, repeat(row), MIN_ROWS).schema


def reward_of(logs: Dataset | None) -> NewReward | None:
    """The reward that the logs were given, if it can be computed from an environment's steps."""
    if logs is not None and logs.new_reward is None and "reward" in logs.formulas:
        with suppress(InputError):
            return reward_formula(logs.formulas["reward"], logs.schema)
    return logs.new_reward if logs else None


class AsLogged(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An environment whose observations come with the history that the logs have, and which pays their reward."""

    def __init__(self, env: Env, schema: Schema, new_reward: NewReward | None) -> None:
        super().__init__(env)
        self.schema, self.new_reward, self.history = schema, new_reward, History(schema)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.observation, self.score = np.array(observation), self.new_reward and self.new_reward.stepwise()
        return self.history.features(self.observation, None), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        taken = np.asarray(action) if self.schema.discrete else np.ravel(action)
        before, self.observation = self.observation, np.array(observation)
        if self.score is not None:
            reward = float(self.score(before[None], taken[None], self.observation[None], np.array([reward]))[0])
        return self.history.features(self.observation, self.schema.encode(taken)), reward, terminated, truncated, info


class Experience:
    """Rows in the order in which they were played, with room for `capacity`."""

    def __init__(self, capacity: int, features: int, actions: tuple[int, ...]) -> None:
        """`actions` is the shape of one: empty if it is a choice."""
        self.columns = {
            "observations": np.zeros((capacity, features), np.float32),
            "actions": np.zeros((capacity, *actions), np.float32 if actions else np.int64),
            "rewards": np.zeros(capacity),
            "terminals": np.zeros(capacity, bool),
            "timeouts": np.zeros(capacity, bool),
            "next_observations": np.zeros((capacity, features), np.float32),
            "action_log_probs": np.zeros(capacity),
        }
        self.count = np.zeros((), np.int64)

    @classmethod
    def of(cls, plan: Online, schema: Schema) -> Self:
        return cls(plan.before + plan.steps, len(schema.features), () if schema.discrete else (len(schema.actions),))

    def __len__(self) -> int:
        return int(self.count)

    def state(self) -> dict[str, Tensor]:
        named = self.columns | {"count": self.count}
        return {f"experience.{name}": torch.from_numpy(array) for name, array in named.items()}

    def add(self, row: Row) -> None:
        for name, column in self.columns.items():
            column[len(self)] = np.reshape(getattr(row, name), column.shape[1:])
        self.count += 1

    def cut(self) -> None:
        """End the episode that is under way."""
        if len(self):
            self.columns["timeouts"][len(self) - 1] = not self.columns["terminals"][len(self) - 1]

    def take_over(self, state: dict[str, Tensor]) -> None:
        """Begin with the rows of an earlier one."""
        self.count[...] = count = int(state["experience.count"])
        for name, column in self.columns.items():
            column[:count] = state[f"experience.{name}"][:count].numpy()
        self.cut()

    def rows(self, count: int) -> Iterator[Row]:
        return (Row(*(self.columns[name][row] for name in Row._fields)) for row in range(count))

    def dataset(self, start: int, stop: int, like: Dataset) -> Dataset:
        return described_as(like, **{name: column[start:stop] for name, column in self.columns.items()})
