"""Behaviour cloning: regress the logged action on the observation."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.engine.config import Fraction, Range, Weight
from leadline.engine.learner import Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.discrete import CategoricalActor
from leadline.policies.method import Method
from leadline.policies.networks import DeterministicActor


@dataclass(frozen=True)
class BCConfig(PolicyConfig):
    rate: Weight = 1e-3
    """The learning rate."""
    anneal: Fraction = 1 / 3
    """The last part of the run, over which the learning rate falls to zero."""
    top_fraction: Annotated[float, Range(1e-9, 1)] = 1.0
    """Copy only this share of the episodes: those with the highest returns."""

    PAPER: ClassVar[Mapping[str, Any]] = {"steps": 1_000_000, "rate": 3e-4, "anneal": 0}

    def rows(self, data: Dataset) -> Array:
        returns, ends = data.returns, data.ends
        kept = np.zeros(len(returns), bool)
        kept[np.argsort(-returns, kind="stable")[: math.ceil(self.top_fraction * len(returns))]] = True
        return np.flatnonzero(kept[np.cumsum(ends) - ends])


class BC(PolicyLearner[BCConfig]):
    """Squared error for continuous actions, cross-entropy for discrete ones."""

    def __init__(self, config: BCConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = (CategoricalActor if space.discrete else DeterministicActor)(space, config.hidden)

    def error(self, batch: Transitions) -> Tensor:
        if self.space.discrete:
            return -self.policy.log_prob(batch.observations, batch.actions)
        actions: Tensor = self.policy(batch.observations)
        return (actions - batch.actions).square()

    def update(self, batch: Transitions, noise: Noise) -> Update:
        rate = self.annealed(self.settings.rate, self.settings.anneal)
        return Update({"cloning": Loss(self.policy, self.error(batch), rate)})


bc = Method("bc", BCConfig(), BC, discrete_learner=BC)
