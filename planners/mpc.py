"""Decision-time planning: MPPI (Williams et al. 2017, arXiv 1707.02342) and the cross-entropy method.

As in MBOP (Argenson and Dulac-Arnold 2020, arXiv 2008.05556), plans are offsets from a cloned policy, and a learned
value stands in for whatever follows them. Training fits those two by IQL; the model is first used when acting.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from leadline.dynamics.mdp import LearnedMDP
from leadline.engine.config import Range, Weight
from leadline.engine.population import Settings
from leadline.planners.lookahead import Planner, PlanningConfig
from leadline.policies.iql import IQL, IQLConfig
from leadline.policies.networks import Actor, PlainGaussianActor


@dataclass(frozen=True)
class MPPIConfig(PlanningConfig, IQLConfig):
    sharpness: Weight = 5.0
    """The best plan outweighs the median one by e to this power."""

    PAPER: ClassVar[Mapping[str, Any]] = {**IQLConfig.PAPER, "horizon": 15, "candidates": 1000, "iterations": 1}

    def refit(self, plans: Tensor, returns: Tensor, spread: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
        """The mean of the plans, weighted by a softmax of their returns."""
        gaps = returns - returns.amax(-1, keepdim=True)
        gaps = gaps / (1e-12 - gaps.quantile(0.5, -1, keepdim=True))
        weights = torch.softmax(settings.sharpness[..., None] * gaps, -1)
        return (weights[..., None, None] * plans).sum(2, keepdim=True), spread


@dataclass(frozen=True)
class CEMConfig(PlanningConfig, IQLConfig):
    iterations: Annotated[int, Range(1)] = 2
    """Rounds of candidates for each action. A first step, with no earlier plan to start from, takes two more."""
    best_share: Annotated[float, Range(0, 1)] = 0.1
    """The share of candidates that the next round is fitted to."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **IQLConfig.PAPER, "horizon": 30, "candidates": 400, "iterations": 5, "best_share": 0.16,
    }  # fmt: skip

    def refit(self, plans: Tensor, returns: Tensor, spread: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
        """The mean and spread of the best plans."""
        order = returns.topk(max(2, round(self.best_share * self.candidates))).indices
        best = plans.take_along_dim(order[..., None, None], 2)
        return best.mean(2, keepdim=True), best.std(2, keepdim=True)


class MPC(IQL):
    def attach(self, mdp: LearnedMDP, pessimism: nn.Module) -> None:
        assert isinstance(self.config, PlanningConfig) and isinstance(self.policy, PlainGaussianActor)
        # In a list, so that it is no part of what trains.
        self._planner = [Planner(self.config, self.settings, self.policy, self.state_value, mdp, pessimism)]

    def deployed(self) -> Actor:
        return self._planner[0]
