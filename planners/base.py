"""What a model-based method adds to a learner: a form of pessimism."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from leadline.dynamics.pessimism import RewardRange
from leadline.engine.config import Weight
from leadline.planners.rollouts import RolloutConfig
from leadline.policies.sac import SACConfig

# What MOPO's code changes from the published SAC, and its schedule of rollouts.
PAPER_SAC: dict[str, Any] = {
    **SACConfig.PAPER, "steps": 3_000_000, "actor_rate": 1e-4, "actor_anneal": 1, "temperature_rate": 1e-4,
    "real_share": 0.05, "rollout_every": 1_000, "rollout_rows": 250_000, "rounds_kept": 5,
}  # fmt: skip


@dataclass(frozen=True)
class ModelBasedConfig(RolloutConfig, SACConfig):
    """SAC, trained on a mix of logged rows and rollouts in a pessimistic model."""

    cloning: Weight = 0.22
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> nn.Module:
        """The map from a step to its pessimistic form, given the quantiles of the uncertainty on held-out rows."""
        raise NotImplementedError
