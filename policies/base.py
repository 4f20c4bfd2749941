"""What every method that learns a policy has in common."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.engine.config import Config, Size
from leadline.engine.learner import Learner
from leadline.policies.networks import Actor


@dataclass(frozen=True)
class PolicyConfig(Config):
    steps: Size = 20_000
    """Updates per member."""
    batch_size: Size = 256
    """Rows per update."""
    width: Size = 256
    """Units in each hidden layer."""
    depth: Size = 2
    """Hidden layers."""
    standardise: bool = True
    """Scale observations, rewards and penalties from the data, so that their units do not matter."""

    @property
    def hidden(self) -> list[int]:
        return [self.width] * self.depth

    def rows(self, data: Dataset) -> Array:
        """The rows to learn from. A critic cannot use one that neither ends its episode nor says what came next."""
        return np.flatnonzero(data.next_known | data.terminals)


PolicyConfigT = TypeVar("PolicyConfigT", bound=PolicyConfig, covariant=True)


class PolicyLearner(Learner[PolicyConfigT]):
    """A learner whose `policy` is what gets saved, evaluated and deployed."""

    policy: Actor
