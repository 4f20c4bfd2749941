"""Logged rows with their numbers, for a learner that runs the model itself from them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from leadline.engine.sources import LoggedRows
from leadline.engine.transitions import as_digits
from leadline.policies.base import PolicyLearner
from leadline.policies.method import Rows, Setup


@dataclass(frozen=True)
class Starts(Rows):
    """The learner's `Batch` is `NumberedTransitions`, and it keeps the model that `attach` offers."""

    @property
    def model_based(self) -> bool:
        return True

    def build(self, setup: Setup, learner: PolicyLearner[Any]) -> LoggedRows:
        logged = setup.logged

        def numbered(numbers: Tensor) -> Tensor:
            return torch.cat([logged.table(numbers), as_digits(numbers)], -1)

        return LoggedRows(numbered, logged.choices, logged.batch_size)
