"""AWAC (Nair et al. 2020, arXiv 2006.09359): clone logged actions, weighted by how much they beat the policy's own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from leadline.engine.config import Positive
from leadline.engine.learner import Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import ActorCriticConfig, PolicyLearner
from leadline.policies.losses import advantage_weights, td_error
from leadline.policies.method import Method
from leadline.policies.networks import Critics, PlainGaussianActor


@dataclass(frozen=True)
class AWACConfig(ActorCriticConfig):
    temperature: Positive = 1 / 30
    """A logged action counts e times more for each such step of advantage: the paper's lambda."""

    PAPER: ClassVar[Mapping[str, Any]] = {**ActorCriticConfig.PAPER, "temperature": 1 / 3}


class AWAC(PolicyLearner[AWACConfig]):
    def __init__(self, config: AWACConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = PlainGaussianActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.target = frozen_copy(self.critics)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        with torch.no_grad():
            next_actions, _ = self.policy.sample(batch.next_observations, noise)
            target = batch.backup(self.target(batch.next_observations, next_actions).amin(1), self.settings.discount)
            values = self.critics(batch.observations, self.policy.sample(batch.observations, noise)[0]).amin(1)

        q = self.critics(batch.observations, batch.actions)
        weights = advantage_weights(q.amin(1) - values, self.settings.temperature)
        losses = {
            "critic": self.critic_loss(self.critics, td_error(q, target)),
            "actor": self.actor_loss(self.policy, -weights * self.policy.log_prob(batch.observations, batch.actions)),
        }
        return self.critic_update(losses, [(self.target, self.critics)], values, weight=weights)


awac = Method("awac", AWACConfig(), AWAC)
