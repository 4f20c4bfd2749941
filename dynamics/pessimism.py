"""The two forms of pessimism, each a small map from one imagined step to another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.schema import Array
from leadline.dynamics.mdp import NO_FLOOR, Step


@dataclass(frozen=True)
class RewardRange:
    """What the logged rewards say about going on and about ending."""

    typical: float
    """The mean absolute reward."""
    lowest: float
    highest: float
    """The lowest and highest reward of a row that did not end its episode."""
    endings: Array
    """The rewards with which episodes ended."""

    @classmethod
    def of(cls, rewards: Array, terminals: Array, known_to_end: bool = False) -> Self:
        """If episodes are known to end though none did in the logs, an ending is taken to pay the mean reward."""
        going_on = rewards if terminals.all() else rewards[~terminals]
        endings = rewards.mean(keepdims=True) if known_to_end and not terminals.any() else rewards[terminals]
        return cls(float(np.abs(rewards).mean()), float(going_on.min()), float(going_on.max()), endings)

    def worst_value(self, discount: float) -> float:
        """No episode within this range is worth less."""
        return min(self.lowest, 0) / (1 - discount) + float(self.endings.min(initial=0))

    def best_value(self, discount: float) -> float:
        return max(self.highest, 0) / (1 - discount) + float(self.endings.max(initial=0))

    def failure_value(self, discount: float) -> float:
        """What failing is worth. An ending is a failure, not a goal, if going on well would have paid more."""
        failures = self.endings[self.endings < self.highest / (1 - discount)]
        return min(0.0, float(failures.max())) if len(failures) else NO_FLOOR


class Penalty(nn.Module):
    """MOPO: each step costs `weight` times its uncertainty beyond `allowance`.

    Summed over a long future, that cost could make failing look better than going on. So a critic's target is never
    pushed below `floor` by it.
    """

    weight: Tensor
    floor: Tensor
    allowance: Tensor

    def __init__(self, weight: float, floor: float = NO_FLOOR, allowance: float = 0) -> None:
        super().__init__()
        for name, value in (("weight", weight), ("floor", floor), ("allowance", allowance)):
            self.register_buffer(name, torch.tensor([[float(value)]]))

    def forward(self, step: Step) -> Step:
        penalties = self.weight * (step.uncertainty - self.allowance).clamp(min=0)
        return replace(step, penalties=penalties, floors=self.floor.expand_as(step.floors))


class Halt(nn.Module):
    """MOReL: a step more uncertain than `threshold` leads to an absorbing state, and is worth `value` in all."""

    threshold: Tensor
    value: Tensor

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.register_buffer("threshold", torch.tensor([[float(threshold)]]))
        self.register_buffer("value", torch.tensor([[float(value)]]))

    def forward(self, step: Step) -> Step:
        known = step.uncertainty <= self.threshold
        return replace(
            step,
            terminals=torch.where(known, step.terminals, 1),
            penalties=torch.where(known, step.penalties, step.rewards - self.value),
            halted=(~known).float(),
        )
