"""MOPO (Yu et al. 2020, arXiv 2005.13239): SAC in a model whose reward is r - penalty x uncertainty.

By default only uncertainty beyond an allowance is charged, or the penalty would cancel the reward for staying alive.
It then holds the policy near the data well enough to look far ahead, with little cloning.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.dynamics.uncertainty import Measure
from leadline.engine.config import Discount, Weight
from leadline.planners.base import PenaltyConfig
from leadline.planners.mbpo import MBPOConfig


@dataclass(frozen=True)
class MOPOConfig(MBPOConfig, PenaltyConfig):
    uncertainty: Measure = "epistemic"
    """The measure that drives pessimism."""
    allowance: Weight = 0.6
    """The uncertainty that costs nothing, as a multiple of its held-out mean."""
    discount: Discount = 0.997
    """How much a reward one step later is worth."""
    cloning: Weight = 0.03
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **MBPOConfig.PAPER, "uncertainty": "max-std", "allowance": 0, "discount": 0.99, "floor": False,
    }  # fmt: skip
