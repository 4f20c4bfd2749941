"""A2C (Mnih et al. 2016, arXiv 1602.01783) and REINFORCE with a baseline (Williams 1992), on segments of episodes.

Truncated importance weights (Espeholt et al. 2018, arXiv 1802.01561) correct for whoever played a segment: the policy
of a few updates ago in the pessimistic model, or the logging policy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from leadline.dynamics.pessimism import PenaltyOrHalt
from leadline.engine.config import Fraction, Size, Weight
from leadline.engine.layers import StackedMLP
from leadline.engine.learner import Update
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.planners.segments import Segment, Segments
from leadline.policies.base import ActorCriticConfig, PolicyLearner
from leadline.policies.discrete import CategoricalActor
from leadline.policies.losses import real_mean
from leadline.policies.method import Method
from leadline.policies.networks import GaussianActor


@dataclass(frozen=True)
class A2CConfig(ActorCriticConfig):
    segment: Size = 16
    """Consecutive steps in each piece of a batch. The value of the state after them stands in for the rest."""
    trace: Fraction = 0.9
    """Lambda: 0 trusts the critic after one step, and 1 only at a segment's end."""
    cloning: Weight = 0.5
    """The weight of the logged actions' log-likelihood. It weakens where the logs try actions widely."""
    entropy: Weight = 0.01
    """The weight of the entropy bonus."""

    PAPER: ClassVar[Mapping[str, Any]] = {**ActorCriticConfig.PAPER, "cloning": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size % self.segment:
            raise InputError(f"batch_size must be a multiple of segment ({self.segment}), not {self.batch_size}.")


def traced(errors: Tensor, carried: Tensor) -> Tensor:
    """Along the last axis, A[t] = errors[t] + carried[t] A[t + 1]."""
    sums = [errors[..., -1]]
    for step in reversed(range(errors.shape[-1] - 1)):
        sums.append(errors[..., step] + carried[..., step] * sums[-1])
    return torch.stack(sums[::-1], -1)


class PolicyGradient(PolicyLearner[A2CConfig]):
    Batch = Segment
    ignores = ("critics", "target_rate")

    def __init__(self, config: A2CConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = (CategoricalActor if space.discrete else GaussianActor)(space, config.hidden)
        self.baseline = StackedMLP([space.observations, *config.hidden, 1], normalise=config.layer_norm)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        assert isinstance(batch, Segment)
        settings = self.settings
        values, next_values = (
            self.baseline(x[:, None])[:, 0, :, 0] for x in (batch.observations, batch.next_observations)
        )
        log_probs = self.policy.log_prob(batch.observations, batch.actions)

        with torch.no_grad():
            weights = torch.exp(log_probs - batch.log_probs).clamp(max=1)
            errors = weights * (batch.backup(next_values, settings.discount) - values)
            errors = errors * torch.maximum(batch.next_known, batch.terminals)
            carried = settings.discount * settings.trace * weights * batch.continues
            advantages = traced(*(x.unflatten(1, (-1, self.config.segment)) for x in (errors, carried))).flatten(1)
            targets = values + advantages
            advantages = advantages / torch.sqrt(advantages.square().mean(1, keepdim=True) + 1e-12)

        own = self.policy.sample(batch.observations, noise)[1]
        # A sampled choice carries no gradient, so its entropy is followed by the score function.
        surprise = -own.square() / 2 if self.space.discrete else -own
        cloning = settings.cloning * self.narrowness**2 * real_mean(log_probs, batch.real)
        actor_loss = -advantages * log_probs - settings.entropy * surprise - cloning

        losses = {
            "critic": self.critic_loss(self.baseline, (values - targets).square()),
            "actor": self.actor_loss(self.policy, actor_loss),
        }
        return self.critic_update(losses, [], values, entropy=-own, importance_weight=weights)


a2c = Method(
    name="a2c",
    learner=PolicyGradient,
    discrete_learner=PolicyGradient,
    config=A2CConfig(),
    source=Segments(horizon=100, real_share=0.25),
    pessimism=PenaltyOrHalt(penalty=0.3),
)
# What sets it apart is how it plays: see `jobs/online/workers.py`.
a3c = replace(a2c, name="a3c")
reinforce = replace(a2c, name="reinforce", config=A2CConfig(segment=32, trace=1))
