"""SAC on a mix of logged rows and rollouts (Janner et al. 2019, arXiv 1906.08253)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.engine.config import Fraction, Size, Weight
from leadline.planners.rollouts import RolloutConfig
from leadline.policies.sac import SACConfig


@dataclass(frozen=True)
class MBPOConfig(RolloutConfig, SACConfig):
    """To avoid a failure, the critics must see it coming from far off: hence long rollouts and quick targets."""

    width: Size = 128
    """Units in each hidden layer."""
    target_rate: Fraction = 0.05
    """How fast target networks follow."""
    critic_rate: Weight = 1e-3
    """The critics' learning rate."""
    actor_rate: Weight = 1e-3
    """The actor's learning rate."""
    cloning: Weight = 0.25
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""

    # What MOPO's code changes from the published SAC, and its schedule of rollouts.
    PAPER: ClassVar[Mapping[str, Any]] = {
        **SACConfig.PAPER, "steps": 3_000_000, "width": 256, "actor_rate": 1e-4, "actor_anneal": 1,
        "temperature_rate": 1e-4, "horizon": 5, "real_share": 0.05, "rollout_every": 1_000, "rollout_rows": 250_000,
        "rounds_kept": 5,
    }  # fmt: skip
