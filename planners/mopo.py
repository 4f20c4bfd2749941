"""MOPO (Yu et al. 2020, arXiv 2005.13239): SAC in a model whose reward is r - penalty x uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.dynamics.pessimism import RewardRange
from leadline.dynamics.uncertainty import Measure
from leadline.planners.base import PenaltyConfig
from leadline.planners.mbpo import MBPOConfig


@dataclass(frozen=True)
class MOPOConfig(MBPOConfig, PenaltyConfig):
    uncertainty: Measure = "epistemic"
    """The measure that drives pessimism."""
    centre: bool = True
    """Pay a typical step's penalty back on every step, or it would cancel the reward for staying alive."""

    PAPER: ClassVar[Mapping[str, Any]] = {**MBPOConfig.PAPER, "uncertainty": "max-std", "floor": False, "centre": False}
    FORMERLY: ClassVar[Mapping[str, Any]] = {"centre": False}

    def bonus(self, rewards: RewardRange) -> float:
        """Where an ending can be a goal there is none, because it would pay for dawdling."""
        return self.penalty * rewards.typical * (self.centre and not rewards.has_goal(self.discount))
