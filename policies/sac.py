"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905), with the changes that offline data needs.

The defaults add LayerNorm to the critics, leave entropy out of their target, and pull the actor towards logged
actions. The paper preset undoes all three.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from leadline.engine.config import Fraction, Positive, Weight
from leadline.engine.learner import Loss, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import ActorCriticConfig, PolicyLearner
from leadline.policies.discrete_sac import DiscreteSAC
from leadline.policies.feedback import Viewed, fill_views
from leadline.policies.losses import real_mean, size_of, td_error
from leadline.policies.method import Method, Setup
from leadline.policies.networks import Critics, GaussianActor, Multiplier


@dataclass(frozen=True)
class SACConfig(ActorCriticConfig):
    cloning: Weight = 0.44
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""
    temperature: Positive = 0.003
    """The first weight of the entropy bonus."""
    temperature_rate: Weight = 5e-4
    """The learning rate that steers entropy towards its target."""
    entropy_backup: Fraction = 0.0
    """How much of the entropy bonus enters the critics' target."""
    ceiling: bool = False
    """Let no next state be worth more than the best logged reward for ever, which stops a critic running away."""
    differences: bool = False
    """Show the networks each goal as the error from it, and the past as differences from the present."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **ActorCriticConfig.PAPER, "cloning": 0, "temperature": 1, "temperature_rate": 3e-4, "entropy_backup": 1,
        "ceiling": False,
    }  # fmt: skip


SACConfigT = TypeVar("SACConfigT", bound=SACConfig, covariant=True)


class SAC(PolicyLearner[SACConfigT]):
    policy: GaussianActor

    def __init__(self, config: SACConfigT, space: Space) -> None:
        super().__init__(config, space)
        self.policy = GaussianActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        if config.differences:
            self.policy.network = Viewed(self.policy.network, space.observations)
            self.critics.network = Viewed(self.critics.network, space.observations)
        self.target = frozen_copy(self.critics)
        self.temperature = Multiplier(config.temperature)

    def prepare(self, setup: Setup) -> None:
        fill_views(self, setup.data, setup.scaling)

    def fit_critics(self, batch: Transitions, target: Tensor, noise: Noise) -> Tensor:
        """The critics' loss, to which CQL and EDAC each add a term."""
        return td_error(self.critics(batch.observations, batch.actions), target)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings, temperature = self.settings, self.temperature()

        with torch.no_grad():
            next_actions, next_log_probs = self.policy.sample(batch.next_observations, noise)
            next_q = self.target(batch.next_observations, next_actions).amin(1)
            if self.config.ceiling:
                next_q = torch.minimum(next_q, self.best_value)
            next_values = next_q - settings.entropy_backup * temperature * next_log_probs
        critic_loss = self.fit_critics(batch, batch.backup(next_values, settings.discount), noise)

        actions, log_probs = self.policy.sample(batch.observations, noise)
        q = self.critics(batch.observations, actions).amin(1)
        distance = real_mean((actions - batch.actions).square().sum(-1), batch.real)
        actor_loss = temperature * log_probs - q + settings.cloning * self.narrowness**2 * size_of(q) * distance

        # The target entropy is minus the number of action dimensions.
        temperature_loss = self.temperature.log * (self.space.actions - log_probs.detach())

        losses = {
            "critic": self.critic_loss(self.critics, critic_loss),
            "actor": self.actor_loss(self.policy, actor_loss),
            "temperature": Loss(self.temperature, temperature_loss, settings.temperature_rate),
        }
        figures = {"temperature": temperature, "entropy": -log_probs, "distance_to_data": distance}
        return self.critic_update(losses, [(self.target, self.critics)], q, **figures)


sac = Method("sac", SACConfig(), SAC, discrete_learner=DiscreteSAC)
