"""MOReL (Kidambi et al. 2020, arXiv 2005.05951): an unknown step leads to HALT, the worst place to be, for ever.

The paper plans with a policy gradient, as `a2c` does. Here the planner is SAC, as in MOPO.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.dynamics.uncertainty import Measure
from leadline.planners.base import HaltConfig
from leadline.planners.mbpo import MBPOConfig


@dataclass(frozen=True)
class MOReLConfig(MBPOConfig, HaltConfig):
    uncertainty: Measure = "disagreement"
    """The measure that decides what is unknown."""

    PAPER: ClassVar[Mapping[str, Any]] = {**MBPOConfig.PAPER, "quantile": 1, "threshold": 1, "margin": 100}
