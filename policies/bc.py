"""Behaviour cloning: regress the logged action on the observation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leadline.engine.config import Fraction, Weight
from leadline.engine.learner import Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.transitions import Space, Transitions
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.networks import DeterministicActor


@dataclass(frozen=True)
class BCConfig(PolicyConfig):
    rate: Weight = 1e-3
    """The learning rate."""
    anneal: Fraction = 1 / 3
    """The last part of the run, over which the learning rate falls to zero."""

    PAPER: ClassVar[Mapping[str, Any]] = {"steps": 1_000_000, "rate": 3e-4, "anneal": 0}


class BC(PolicyLearner[BCConfig]):
    def __init__(self, config: BCConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = DeterministicActor(space, config.hidden)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        error = (self.policy(batch.observations) - batch.actions).square()
        return Update({"cloning": Loss(self.policy, error, self.annealed(self.settings.rate, self.settings.anneal))})
