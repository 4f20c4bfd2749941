"""MOPO (Yu et al. 2020, arXiv 2005.13239): SAC in a model whose reward is r - penalty x uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from leadline.dynamics.mdp import NO_FLOOR
from leadline.dynamics.pessimism import Penalty, RewardRange
from leadline.engine.config import Weight
from leadline.planners.base import PAPER_SAC, ModelBasedConfig


@dataclass(frozen=True)
class MOPOConfig(ModelBasedConfig):
    penalty: Weight = 1.0
    """What a step of typical held-out uncertainty costs, in typical rewards. Unstandardised: the paper's lambda."""
    floor: bool = True
    """Never let the penalty push a value below that of failing."""

    PAPER: ClassVar[Mapping[str, Any]] = PAPER_SAC | {"uncertainty": "max-std", "floor": False}

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> Penalty:
        unit = rewards.typical / float(held_out.mean()) if self.standardise else 1
        return Penalty(self.penalty * unit, rewards.failure_value(self.discount) if self.floor else NO_FLOOR)
