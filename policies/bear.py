"""BEAR (Kumar et al. 2019, arXiv 1906.00949): keep the policy within the support of the logged actions, by MMD."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from leadline.engine.config import Fraction, Positive, Size, Weight
from leadline.engine.learner import Loss, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyLearner
from leadline.policies.candidates import ActionVAE, BestCandidate, CandidateConfig
from leadline.policies.losses import mmd, soft_minimum, td_error
from leadline.policies.method import Method
from leadline.policies.networks import GaussianActor, Multiplier


@dataclass(frozen=True)
class BEARConfig(CandidateConfig):
    candidates: Size = 10
    """Candidate actions when acting."""
    tolerance: Weight = 0.05
    """The discrepancy from the logged actions that the policy may have."""
    bandwidth: Positive = 20.0
    """The width of the kernel."""
    multiplier_rate: Weight = 1e-3
    """The learning rate of the constraint's Lagrange multiplier."""
    warm_up: Fraction = 0.1
    """The first part of the run, in which the actor only imitates."""

    PAPER: ClassVar[Mapping[str, Any]] = {**CandidateConfig.PAPER, "warm_up": 0.04}


class SampledActor(BestCandidate):
    def __init__(self, config: BEARConfig, space: Space) -> None:
        super().__init__(config, space, space.actions)
        self.actor = GaussianActor(space, config.hidden)

    def propose(self, observations: Tensor, standard: Tensor) -> Tensor:
        return torch.tanh(self.actor.unsquashed(observations, standard)[0])


class BEAR(PolicyLearner[BEARConfig]):
    policy: SampledActor

    def __init__(self, config: BEARConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy, self.vae = SampledActor(config, space), ActionVAE(space, config.vae_width)
        self.target = frozen_copy(self.policy.critics)
        self.multiplier = Multiplier(1.0)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings, policy, warm = self.settings, self.policy, self.past(self.settings.warm_up)
        shape = batch.rewards.shape[1], self.config.samples

        with torch.no_grad():
            candidates = policy.propose(batch.next_observations, noise.normal(*shape, self.space.actions))
            next_q = soft_minimum(self.target.of_many(batch.next_observations, candidates), settings.lowest_share)
            target = batch.backup(next_q.amax(-1), settings.discount)
            logged = self.vae.typical(batch.observations, noise.normal(*shape, self.vae.latent))
        critic_loss = td_error(policy.critics(batch.observations, batch.actions), target)

        own, _ = policy.actor.unsquashed(batch.observations, noise.normal(*shape, self.space.actions))
        discrepancy = mmd(own, logged, settings.bandwidth)  # Before the tanh, as in the authors' code.
        q = policy.critics(batch.observations, torch.tanh(own[:, :, 0])).amin(1)

        # Dual ascent, which rests while it would take the multiplier's logarithm outside [-5, 10].
        excess, log = discrepancy.detach().mean(1, keepdim=True) - settings.tolerance, self.multiplier.log
        free = torch.where(excess > 0, log < 10, log > -5)
        losses = {
            "behaviour": self.actor_loss(self.vae, self.vae.loss(batch, noise)),
            "critic": self.critic_loss(policy.critics, critic_loss),
            "actor": self.actor_loss(policy.actor, self.multiplier() * discrepancy - warm * q),
            "multiplier": Loss(self.multiplier, -log * excess, warm * free * settings.multiplier_rate),
        }
        figures = {"discrepancy": discrepancy, "multiplier": self.multiplier()}
        return self.critic_update(losses, [(self.target, policy.critics)], q, **figures)


bear = Method("bear", BEARConfig(), BEAR)
