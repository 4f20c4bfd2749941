"""MOReL (Kidambi et al. 2020, arXiv 2005.05951): an unknown step leads to HALT, the worst place to be, for ever.

The paper plans with a natural policy gradient. Here the planner is SAC, as in MOPO.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from leadline.dynamics.pessimism import Halt, RewardRange
from leadline.dynamics.uncertainty import Measure
from leadline.engine.config import Fraction, Weight
from leadline.planners.base import PAPER_SAC, ModelBasedConfig


@dataclass(frozen=True)
class MOReLConfig(ModelBasedConfig):
    uncertainty: Measure = "disagreement"
    """The measure that decides what is unknown."""
    quantile: Fraction = 0.99
    """The reference for the threshold is this quantile of the uncertainty on held-out rows."""
    threshold: Weight = 3.0
    """A step is unknown if its uncertainty is over this multiple of the reference."""
    margin: Weight = 0.1
    """How far HALT's reward lies below the worst logged one, in typical rewards. Unstandardised: in raw units."""

    PAPER: ClassVar[Mapping[str, Any]] = PAPER_SAC | {"quantile": 1, "threshold": 1, "margin": 100}

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> Halt:
        margin = self.margin * (rewards.typical if self.standardise else 1)
        value = rewards.worst_value(self.discount) - margin / (1 - self.discount)
        return Halt(self.threshold * float(held_out.quantile(self.quantile)), value)
