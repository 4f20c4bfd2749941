"""A new reward for old transitions."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from leadline.data.schema import Array, Schema
from leadline.errors import InputError

# From observations, actions, next observations and the old rewards to the new ones, a row at a time.
Reward = Callable[[Array, Array, Array, Array], Array]


class RewardFormula:
    """A formula over the observations and actions by name, each observation with `next_` before it, and `reward`."""

    def __init__(self, text: str, schema: Schema) -> None:
        from leadline.data.formula import Formula

        groups = schema.observations, schema.actions, [f"next_{name}" for name in schema.observations], ["reward"]
        self.places = {name: (group, at) for group, names in enumerate(groups) for at, name in enumerate(names)}
        self.formula = Formula(text, list(self.places))
        latents = schema.observations[schema.camera_columns]
        if named := [name for name in self.formula.columns if name.removeprefix("next_") in latents]:
            raise InputError(
                f"A reward cannot use {named[0]}, whose meaning is the encoder's. Plan towards a goal image."
            )

    def __call__(self, *arrays: Array, ends: Array | None = None) -> Array:
        rows = len(arrays[0])
        used = {each.column: self.places[each.column] for each in self.formula.inputs}
        values = {name: arrays[group].reshape(rows, -1)[:, at] for name, (group, at) in used.items()}
        return self.formula(values, rows, ends)


class NewReward:
    """Formulas and functions, each of which sees the result of the one before as `reward`."""

    def __init__(self, stages: Sequence[Reward]) -> None:
        self.stages = stages
        self.lag = sum(stage.formula.lag for stage in stages if isinstance(stage, RewardFormula))

    def __call__(
        self, observations: Array, actions: Array, following: Array, rewards: Array, ends: Array | None = None
    ) -> Array:
        """A formula with `lag` needs the rows in order, and `ends` to mark each episode's last."""
        for stage in self.stages:
            arrays = observations, actions, following, rewards
            rewards = stage(*arrays, ends=ends) if isinstance(stage, RewardFormula) else stage(*arrays)
        return rewards

    def stepwise(self) -> Reward:
        """Scores episodes that begin together as they unfold. Each call gives the next row of every one."""
        recent: deque[list[Array]] = deque(maxlen=self.lag + 1)

        def score(*step: Array) -> Array:
            recent.append([np.array(array) for array in step])
            stacked = [np.stack(arrays, 1).reshape(-1, *arrays[0].shape[1:]) for arrays in zip(*recent, strict=True)]
            ends = np.arange(len(stacked[0])) % len(recent) == len(recent) - 1
            observations, actions, following, rewards = stacked
            return np.compress(ends, self(observations, actions, following, rewards, ends))

        return score


def reward_formula(text: str, schema: Schema) -> NewReward:
    return NewReward([RewardFormula(text, schema)])
