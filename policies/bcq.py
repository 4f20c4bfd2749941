"""Batch-constrained Q-learning (Fujimoto et al. 2019, arXiv 1812.02900): choose only among actions like the logged.

With no perturbation it is EMaQ's best of N. The discrete form is from arXiv 1910.01708.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from leadline.engine.config import Fraction
from leadline.engine.layers import StackedMLP
from leadline.engine.learner import Loss, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyLearner
from leadline.policies.candidates import ActionVAE, BestCandidate, CandidateConfig
from leadline.policies.discrete import ActionValues, CategoricalActor, GreedyActor, best
from leadline.policies.dqn import DQN
from leadline.policies.losses import soft_minimum, td_error
from leadline.policies.method import Method
from leadline.policies.networks import repeated


@dataclass(frozen=True)
class BCQConfig(CandidateConfig):
    perturbation: Fraction = 0.05
    """How far a continuous candidate may be moved, as a share of half the action range."""
    threshold: Fraction = 0.3
    """A discrete action is allowed if it was logged at least this often, relative to the likeliest."""


class PerturbedActor(BestCandidate):
    limit: Tensor

    def __init__(self, config: BCQConfig, space: Space) -> None:
        super().__init__(config, space, 2 * space.actions)
        self.vae = ActionVAE(space, config.vae_width)
        sizes = [space.observations + space.actions, *config.hidden, space.actions]
        self.perturbation = StackedMLP(sizes, exact_output=False)
        self.register_buffer("limit", torch.full((1, 1, 1, 1), config.perturbation))

    def propose(self, observations: Tensor, standard: Tensor, perturbation: StackedMLP | None = None) -> Tensor:
        actions = torch.tanh(self.vae.typical(observations, standard)).detach()
        inputs = torch.cat([repeated(observations, actions.shape[2]), actions.flatten(1, 2)], -1)
        moves = torch.tanh((perturbation or self.perturbation)(inputs.unsqueeze(1))).view_as(actions)
        return (actions + self.limit * moves).clamp(-1, 1)


class BCQ(PolicyLearner[BCQConfig]):
    policy: PerturbedActor
    ignores = ("threshold",)

    def __init__(self, config: BCQConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = PerturbedActor(config, space)
        self.target, self.target_perturbation = frozen_copy(self.policy.critics), frozen_copy(self.policy.perturbation)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        policy, rows = self.policy, batch.rewards.shape[1]

        with torch.no_grad():
            standard = noise.normal(rows, self.config.samples, policy.vae.latent)
            candidates = policy.propose(batch.next_observations, standard, self.target_perturbation)
            next_q = soft_minimum(self.target.of_many(batch.next_observations, candidates), self.settings.lowest_share)
            target = batch.backup(next_q.amax(-1), self.settings.discount)

        actions = policy.propose(batch.observations, noise.normal(rows, 1, policy.vae.latent)).squeeze(2)
        q = policy.critics(batch.observations, actions)[:, 0]
        critic_loss = td_error(policy.critics(batch.observations, batch.actions), target)
        losses = {
            "behaviour": self.actor_loss(policy.vae, policy.vae.loss(batch, noise)),
            "critic": self.critic_loss(policy.critics, critic_loss),
            "actor": self.actor_loss(policy.perturbation, -q),
        }
        follow = [(self.target, policy.critics), (self.target_perturbation, policy.perturbation)]
        return self.critic_update(losses, follow, q)


class ConstrainedActor(GreedyActor):
    log_threshold: Tensor

    def __init__(self, values: ActionValues, config: BCQConfig, space: Space) -> None:
        super().__init__(values)
        self.behaviour = CategoricalActor(space, config.hidden)
        self.register_buffer("log_threshold", torch.full((1, 1, 1), math.log(max(config.threshold, 1e-30))))

    def choose(self, q: Tensor, observations: Tensor) -> Tensor:
        logits = self.behaviour.logits(observations)
        unlikely = logits - logits.amax(-1, keepdim=True) < self.log_threshold
        return best(q.masked_fill(unlikely[:, None], -torch.inf))


class DiscreteBCQ(DQN[BCQConfig]):
    policy: ConstrainedActor
    ignores = ("candidates", "critics", "lowest_share", "perturbation", "samples", "vae_width")

    def __init__(self, config: BCQConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = ConstrainedActor(self.policy.values, config, space)

    def other_losses(self, batch: Transitions) -> dict[str, Loss]:
        logits = self.policy.behaviour.logits(batch.observations)
        loss = -(logits.log_softmax(-1) * batch.actions).sum(-1) + 0.01 * logits.square().mean(-1)
        return {"behaviour": self.actor_loss(self.policy.behaviour, loss)}


bcq = Method("bcq", BCQConfig(), BCQ, discrete_learner=DiscreteBCQ)
