"""Conservative Q-learning (Kumar et al. 2020, arXiv 2006.04779): push Q down everywhere, and up at logged actions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from leadline.engine.config import Positive, Size, Weight
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions
from leadline.policies.discrete import chosen
from leadline.policies.dqn import DQN
from leadline.policies.losses import conservative_gap, td_error
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig


@dataclass(frozen=True)
class CQLConfig(SACConfig):
    conservatism: Weight = 0.1
    """The weight of the conservative term."""
    softness: Positive = 0.05
    """The temperature of its soft maximum over actions."""
    samples: Size = 3
    """Continuous actions drawn for each row from each of three proposals."""
    cloning: Weight = 0.0
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **SACConfig.PAPER, "depth": 3, "actor_rate": 1e-4, "entropy_backup": 0, "conservatism": 5, "softness": 1,
        "samples": 10,
    }  # fmt: skip


class CQL(SAC[CQLConfig]):
    def fit_critics(self, batch: Transitions, target: Tensor, noise: Noise) -> Tensor:
        shape = batch.actions.shape[1], self.config.samples, self.space.actions
        with torch.no_grad():
            actions = [2 * noise.uniform(*shape) - 1]
            log_densities = [torch.full_like(actions[0][..., 0], -self.space.actions * math.log(2))]
            for observations in (batch.observations, batch.next_observations):
                raw, log_probs = self.policy.unsquashed(observations, noise.normal(*shape))
                actions.append(torch.tanh(raw))
                log_densities.append(log_probs)

        every_q = self.critics.of_many(batch.observations, torch.cat([batch.actions[:, :, None], *actions], 2))
        q, sampled_q = every_q[..., 0], every_q[..., 1:]
        logged_q = q * (batch.real / batch.real.mean(1, keepdim=True).clamp(min=1e-6))[:, None]
        gap = conservative_gap(sampled_q, torch.cat(log_densities, 2)[:, None], logged_q, self.settings.softness)
        return td_error(q, target) + self.settings.conservatism[..., None] * gap


class DiscreteCQL(DQN[CQLConfig]):
    """With few actions, the soft maximum is exact."""

    ignores = (
        "actor_rate", "actor_anneal", "ceiling", "cloning", "critics", "differences", "entropy_backup", "samples",
        "temperature", "temperature_rate",
    )  # fmt: skip

    def fit_critics(self, q: Tensor, batch: Transitions, target: Tensor) -> Tensor:
        gap = conservative_gap(q, 0.0, chosen(q, batch.actions), self.settings.softness)
        return super().fit_critics(q, batch, target) + self.settings.conservatism[..., None] * gap


cql = Method("cql", CQLConfig(), CQL, discrete_learner=DiscreteCQL)
