"""What a policy sees and what it may do."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from leadline.data.scaling import Affine
from leadline.data.schema import Schema


@dataclass(frozen=True)
class ActionSpace:
    """In the user's units. An action is one of `choices`, or else a vector between `low` and `high`."""

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    choices: tuple[int, ...] = ()
    levels: tuple[tuple[float, ...], ...] = ()
    """Empty, or for each part of the vector the only values that it can take: none for a continuous part."""
    max_move: tuple[float, ...] = ()
    """Empty, or for each part of the vector the most that it may change in a step."""

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(schema.low, schema.high, schema.choices, schema.levels, schema.max_move)

    @property
    def width(self) -> int:
        """The columns that networks take. A choice is one-hot."""
        return len(self.choices or self.low)

    @property
    def scale(self) -> Affine:
        """On which a policy's actions span [-1, 1]."""
        low, high = np.array(self.low), np.array(self.high)
        return Affine.identity(self.width) if self.choices else Affine((high + low) / 2, (high - low) / 2)


@dataclass(frozen=True)
class Space:
    observations: int
    """How many values a policy sees."""
    action_space: ActionSpace

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(len(schema.features), ActionSpace.of(schema))

    @property
    def actions(self) -> int:
        return self.action_space.width

    @property
    def discrete(self) -> bool:
        return bool(self.action_space.choices)
