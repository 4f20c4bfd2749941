"""COMBO (Yu et al. 2021, arXiv 2102.08363): no penalty, but CQL on logged and imagined states.

CQL's loss already pushes Q down in every state of a batch and up at its logged rows alone, so the learner is CQL's.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.engine.config import Size, Weight
from leadline.planners.mbpo import MBPOConfig
from leadline.policies.cql import CQLConfig


@dataclass(frozen=True)
class COMBOConfig(MBPOConfig, CQLConfig):
    conservatism: Weight = 0.02
    """The weight of the conservative term."""
    samples: Size = 1
    """Actions drawn for each row from each of three proposals."""

    PAPER: ClassVar[Mapping[str, Any]] = {**MBPOConfig.PAPER, **CQLConfig.PAPER, "real_share": 0.5}
