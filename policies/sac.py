"""Soft actor-critic (Haarnoja et al. 2018, arXiv 1812.05905), with the changes that offline data needs.

The defaults add LayerNorm to the critics, leave entropy out of their target, and pull the actor towards logged
actions. The paper preset undoes all three.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from leadline.engine.config import Discount, Fraction, Positive, Size, Weight
from leadline.engine.learner import Loss, Target, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.transitions import Space, Transitions
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.networks import Critics, GaussianActor, Multiplier


@dataclass(frozen=True)
class SACConfig(PolicyConfig):
    discount: Discount = 0.99
    """How much a reward one step later is worth."""
    cloning: Weight = 0.2
    """The pull towards logged actions, relative to the mean absolute value of Q."""
    critics: Size = 2
    """Critics, of which the lowest counts."""
    layer_norm: bool = True
    """Normalise the critics' hidden layers, which bounds their values away from the data."""
    actor_rate: Weight = 5e-4
    """The actor's learning rate."""
    critic_rate: Weight = 5e-4
    """The critics' learning rate."""
    actor_anneal: Fraction = 1 / 3
    """The last part of the run, over which the actor's learning rate falls to zero."""
    critic_anneal: Fraction = 1 / 3
    """The same for the critics."""
    target_rate: Fraction = 0.01
    """How fast the target critics follow."""
    temperature: Positive = 0.003
    """The first weight of the entropy bonus."""
    temperature_rate: Weight = 5e-4
    """The learning rate that steers entropy towards minus the number of action dimensions."""
    entropy_backup: Fraction = 0.0
    """How much of the entropy bonus enters the critics' target."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        "steps": 1_000_000, "standardise": False, "cloning": 0, "layer_norm": False, "actor_rate": 3e-4,
        "critic_rate": 3e-4, "actor_anneal": 0, "critic_anneal": 0, "target_rate": 0.005, "temperature": 1,
        "temperature_rate": 3e-4, "entropy_backup": 1,
    }  # fmt: skip


class SAC(PolicyLearner[SACConfig]):
    def __init__(self, config: SACConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = GaussianActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.target = frozen_copy(self.critics)
        self.temperature = Multiplier(config.temperature)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings, temperature = self.settings, self.temperature()

        with torch.no_grad():
            next_actions, next_log_probs = self.policy.sample(batch.next_observations, noise)
            next_values = self.target(batch.next_observations, next_actions).amin(1)
            next_values -= settings.entropy_backup * temperature * next_log_probs
        q = self.critics(batch.observations, batch.actions)
        critic_loss = (q - batch.backup(next_values, settings.discount)[:, None]).square()

        actions, log_probs = self.policy.sample(batch.observations, noise)
        own_q = self.critics(batch.observations, actions).amin(1)
        real_share = batch.real.mean(1, keepdim=True).clamp(min=1e-6)
        distance = (actions - batch.actions).square().sum(-1) * batch.real / real_share
        q_size = own_q.detach().abs().mean(1, keepdim=True)
        actor_loss = temperature * log_probs - own_q + settings.cloning * q_size * distance

        temperature_loss = self.temperature.log * (self.space.actions - log_probs.detach())

        return Update(
            losses={
                "critic": Loss(self.critics, critic_loss, self.annealed(settings.critic_rate, settings.critic_anneal)),
                "actor": Loss(self.policy, actor_loss, self.annealed(settings.actor_rate, settings.actor_anneal)),
                "temperature": Loss(self.temperature, temperature_loss, settings.temperature_rate),
            },
            targets=[Target(self.target, self.critics, settings.target_rate)],
            metrics={
                "value/q_batch": q,
                "value/q_policy": own_q,
                "policy/temperature": temperature,
                "policy/entropy": -log_probs,
                "policy/distance_to_data": distance,
            },
        )
