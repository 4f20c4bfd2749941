"""A copy of a feedback controller: a linear law, solved exactly, plus a network for what that leaves.

An action at a bound says only that the controller asked for at least that much (Tobin 1958). That covers saturation,
and makes an on/off controller a classifier.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Scaling
from leadline.engine.config import Weight
from leadline.engine.learner import Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.feedback import FeedbackActor, fill_views
from leadline.policies.method import Method, Setup

MOST_ROWS, MOST_ROUNDS = 40_000, 20


def shortfall(asked: Tensor, logged: Tensor) -> Tensor:
    """The error in each action, unless it only asks for more of a bound that was reached."""
    return torch.where((logged.abs() > 1 - 1e-6) & (asked * logged > 1), 0, logged - asked)


def linear_law(data: Dataset, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """The weights on the scaled features and a 1, and the errors that they leave in the scaled actions."""
    rows = evenly(np.arange(len(data)), MOST_ROWS)
    inputs = torch.tensor(np.c_[scaling.observations.apply(data.observations[rows]), np.ones(len(rows))])
    logged, ridge = torch.tensor(scaling.actions.apply(data.actions[rows])).double(), torch.eye(inputs.shape[1])
    law = torch.zeros(inputs.shape[1], logged.shape[1], dtype=torch.float64)
    for action, targets in enumerate(logged.T):
        counted = torch.ones(len(rows), dtype=torch.bool)
        for _ in range(MOST_ROUNDS):
            own = inputs[counted]
            law[:, action] = torch.linalg.solve(own.T @ own + 1e-8 * len(rows) * ridge, own.T @ targets[counted])
            before, counted = counted, shortfall(inputs @ law[:, action], targets) != 0
            if (before == counted).all() or not counted.any():
                break
    return law.float(), shortfall(inputs @ law, logged).float()


@dataclass(frozen=True)
class CloneConfig(PolicyConfig):
    rate: Weight = 3e-3
    """The network's learning rate, which falls to zero over the run."""

    def rows(self, data: Dataset) -> np.ndarray:
        return np.arange(len(data))


class Clone(PolicyLearner[CloneConfig]):
    policy: FeedbackActor

    def __init__(self, config: CloneConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = FeedbackActor(space, config.hidden)

    def prepare(self, setup: Setup) -> None:
        law, errors = linear_law(setup.data, setup.scaling)
        self.policy.law.copy_(law)
        fill_views(self, setup.data, setup.scaling)
        self.policy.reach.copy_(errors.std(0) + 1e-6)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        errors = shortfall(self.policy.unbounded(batch.observations), batch.actions) / self.policy.reach
        rate = self.annealed(self.settings.rate, torch.ones_like(self.settings.rate))
        return Update({"cloning": Loss(self.policy, errors.square(), rate)})


clone = Method(
    name="clone",
    learner=Clone,
    config=CloneConfig(steps=1_000, batch_size=256, width=48, depth=2, rate=3e-3),
    compiles=False,
)
