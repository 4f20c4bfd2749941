"""Decision-time planning: MPPI (Williams et al. 2017, arXiv 1707.02342) and the cross-entropy method.

As in MBOP (Argenson and Dulac-Arnold 2020, arXiv 2008.05556), plans are offsets from a cloned policy, and a learned
value stands in for whatever follows them. Training fits those two by IQL; the model is first used when acting.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.dynamics.model import Known, Model
from leadline.dynamics.pessimism import PenaltyOrHalt, RewardRange, StepMap
from leadline.dynamics.trained import Dynamics
from leadline.engine.config import Range, Weight
from leadline.engine.population import Settings
from leadline.planners.lookahead import Planner, PlanningConfig
from leadline.planners.planning_policy import PlanningPolicy
from leadline.policies.iql import IQL, IQLConfig
from leadline.policies.method import Method, Saved
from leadline.policies.networks import Actor, PlainGaussianActor
from leadline.policies.policy import Policy


@dataclass(frozen=True)
class MPPIConfig(PlanningConfig):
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
class CEMConfig(PlanningConfig):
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
    def attach(self, model: Model, pessimism: StepMap) -> None:
        assert isinstance(self.config, PlanningConfig) and isinstance(self.policy, PlainGaussianActor)
        planner = Planner(self.config, self.space, self.settings, self.policy, self.state_value, model, pessimism)
        self._planner = [planner]  # In a list, so that it is no part of what trains.

    def deployed(self) -> Actor:
        return self._planner[0]


class Planning(Method):
    """A method whose policy needs the model in order to act."""

    @property
    def model_based(self) -> bool:
        return True

    def bind(self, dynamics: Dynamics, scaling: Scaling, known: Known, data: Dataset | None) -> Model:
        """A loaded planner has no logs, and must act as it did in training."""
        return super().bind(dynamics, scaling, known, None)

    def restore(self, saved: Saved) -> Actor:
        learner, dynamics = self.new_learner(saved.schema, saved.scaling), saved.dynamics()
        learner.settings = saved.population.build(lambda member: Settings(member.config))
        # Only the form of its pessimism matters here: the numbers are among the weights.
        pessimism = self.step_map(dynamics, RewardRange(1, 0, 0, np.zeros(0)))
        learner.attach(self.bind(dynamics, saved.scaling, saved.known(), None), pessimism)
        return learner.deployed()

    def present(self, policy: Policy, saved: Saved) -> PlanningPolicy:
        return PlanningPolicy(policy, self, saved.dynamics())


mppi = Planning("mppi", MPPIConfig(), MPC, pessimism=PenaltyOrHalt(penalty=0.3))
cem = Planning("cem", CEMConfig(iterations=2), MPC, pessimism=PenaltyOrHalt(penalty=0.3))
