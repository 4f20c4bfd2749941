"""Implicit Q-learning (Kostrikov et al. 2021, arXiv 2110.06169): never ask the critic about an unlogged action."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.engine.config import Fraction, Positive
from leadline.engine.layers import StackedMLP
from leadline.engine.learner import Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import ActorCriticConfig, PolicyLearner
from leadline.policies.losses import advantage_weights, expectile_loss, td_error
from leadline.policies.method import Method
from leadline.policies.networks import Critics, PlainGaussianActor


@dataclass(frozen=True)
class IQLConfig(ActorCriticConfig):
    expectile: Fraction = 0.7
    """How far V leans from the mean of the logged actions' values (0.5) towards their best (1)."""
    temperature: Positive = 1 / 30
    """A logged action counts e times more for each such step of advantage: 1 over the paper's beta."""

    PAPER: ClassVar[Mapping[str, Any]] = {**ActorCriticConfig.PAPER, "actor_anneal": 1, "temperature": 1 / 3}

    def reward_unit(self, data: Dataset) -> float:
        """Unstandardised, the logged returns span 1000, as in the paper."""
        return super().reward_unit(data) if self.standardise else float(np.ptp(data.returns)) / 1000 or 1.0


class IQL(PolicyLearner[IQLConfig]):
    def __init__(self, config: IQLConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = PlainGaussianActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.target = frozen_copy(self.critics)
        self.state_value = StackedMLP([space.observations, *config.hidden, 1], normalise=config.layer_norm)

    def value(self, observations: Tensor) -> Tensor:
        values: Tensor = self.state_value(observations.unsqueeze(1))
        return values[:, 0, :, 0]

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings = self.settings
        with torch.no_grad():
            logged_q = self.target(batch.observations, batch.actions).amin(1)
            target = batch.backup(self.value(batch.next_observations), settings.discount)

        values = self.value(batch.observations)
        value_loss = expectile_loss(logged_q - values, settings.expectile)
        critic_loss = td_error(self.critics(batch.observations, batch.actions), target)
        weights = advantage_weights(logged_q - values, settings.temperature)
        actor_loss = -weights * self.policy.log_prob(batch.observations, batch.actions)

        losses = {
            "value": self.critic_loss(self.state_value, value_loss),
            "critic": self.critic_loss(self.critics, critic_loss),
            "actor": self.actor_loss(self.policy, actor_loss),
        }
        return self.critic_update(losses, [(self.target, self.critics)], values, weight=weights)


iql = Method("iql", IQLConfig(), IQL)
