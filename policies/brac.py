"""BRAC (Wu et al. 2019, arXiv 1911.11361): pay for diverging from a fitted copy of the logging policy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from leadline.engine.config import Fraction, Weight
from leadline.engine.learner import Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import ActorCriticConfig, PolicyLearner
from leadline.policies.losses import gaussian_kl, td_error
from leadline.policies.method import Method
from leadline.policies.networks import Critics, GaussianActor


@dataclass(frozen=True)
class BRACConfig(ActorCriticConfig):
    divergence: Weight = 0.03
    """What a unit of KL divergence from the logging policy costs the actor: the paper's alpha."""
    value_penalty: Fraction = 1.0
    """How much of that cost the critics' target bears too. 1 is the paper's value penalty, 0 its policy penalty."""
    warm_up: Fraction = 0.1
    """The first part of the run, in which the actor only imitates."""

    PAPER: ClassVar[Mapping[str, Any]] = {**ActorCriticConfig.PAPER, "divergence": 1, "warm_up": 0.02}


class BRAC(PolicyLearner[BRACConfig]):
    policy: GaussianActor

    def __init__(self, config: BRACConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy, self.behaviour = GaussianActor(space, config.hidden), GaussianActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.target = frozen_copy(self.critics)

    def divergence(self, observations: Tensor) -> Tensor:
        """Exact, because the tanh that both policies apply leaves a KL divergence unchanged."""
        return gaussian_kl(*self.policy.gaussian(observations), *self.behaviour.gaussian(observations)).sum(-1)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings, warm = self.settings, self.past(self.settings.warm_up)

        with torch.no_grad():
            next_actions, _ = self.policy.sample(batch.next_observations, noise)
            cost = warm * settings.value_penalty * settings.divergence * self.divergence(batch.next_observations)
            target = batch.backup(self.target(batch.next_observations, next_actions).amin(1) - cost, settings.discount)
        critic_loss = td_error(self.critics(batch.observations, batch.actions), target)

        q = self.critics(batch.observations, self.policy.sample(batch.observations, noise)[0]).amin(1)
        divergence = self.divergence(batch.observations)
        losses = {
            "behaviour": self.actor_loss(self.behaviour, -self.behaviour.log_prob(batch.observations, batch.actions)),
            "critic": self.critic_loss(self.critics, critic_loss),
            "actor": self.actor_loss(self.policy, settings.divergence * divergence - warm * q),
        }
        return self.critic_update(losses, [(self.target, self.critics)], q, divergence=divergence)


brac = Method("brac", BRACConfig(), BRAC)
