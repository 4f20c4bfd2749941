"""Offline Double DQN, and its ensemble and random-mixture forms (Agarwal et al. 2020, arXiv 1907.04543)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from leadline.engine.config import Size
from leadline.engine.learner import Loss, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import CriticConfig, PolicyLearner
from leadline.policies.discrete import ActionValues, GreedyActor, chosen
from leadline.policies.losses import mixture
from leadline.policies.method import Method


@dataclass(frozen=True)
class EnsembleDQNConfig(CriticConfig):
    heads: Size = 10
    """Value heads on one shared network."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **CriticConfig.PAPER, "heads": 200, "critic_rate": 5e-5, "batch_size": 32, "target_rate": 1 / 8000,
    }  # fmt: skip


CriticConfigT = TypeVar("CriticConfigT", bound=CriticConfig, covariant=True)


class DQN(PolicyLearner[CriticConfigT]):
    """With several heads, each learns from its own target, and the policy acts on their mean."""

    policy: GreedyActor

    def __init__(self, config: CriticConfigT, space: Space) -> None:
        super().__init__(config, space)
        heads = getattr(config, "heads", 1)
        self.policy = GreedyActor(ActionValues(space, config.hidden, config.layer_norm, heads=heads))
        self.target = frozen_copy(self.policy.values)

    def combine(self, heads: list[Tensor], noise: Noise) -> list[Tensor]:
        return heads

    def fit_critics(self, q: Tensor, batch: Transitions, target: Tensor) -> Tensor:
        return functional.huber_loss(chosen(q, batch.actions), target, reduction="none")

    def other_losses(self, batch: Transitions) -> dict[str, Loss]:
        return {}

    def update(self, batch: Transitions, noise: Noise) -> Update:
        values = self.policy.values
        with torch.no_grad():
            next_heads = [values(batch.next_observations), self.target(batch.next_observations)]
        q, next_q, next_target_q = self.combine([values(batch.observations), *next_heads], noise)

        with torch.no_grad():
            next_values = (next_target_q * self.policy.choose(next_q, batch.next_observations)).sum(-1)
            target = batch.backup(next_values.transpose(0, 1), self.settings.discount).transpose(0, 1)

        losses = {"critic": self.critic_loss(values, self.fit_critics(q, batch, target))} | self.other_losses(batch)
        return self.critic_update(losses, [(self.target, values)], next_values)


class REM(DQN[EnsembleDQNConfig]):
    """Each update trains one random mixture of the heads, formed before the maximum over actions."""

    def combine(self, heads: list[Tensor], noise: Noise) -> list[Tensor]:
        draws = 1 - noise.uniform(self.config.heads)
        return [mixture(q, draws) for q in heads]


dqn = Method("dqn", CriticConfig(), discrete_learner=DQN)
ensemble_dqn = Method("ensemble-dqn", EnsembleDQNConfig(), discrete_learner=DQN)
rem = Method("rem", EnsembleDQNConfig(), discrete_learner=REM)
