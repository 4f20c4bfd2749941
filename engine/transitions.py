"""Transitions as the engine holds them: scaled, packed side by side in the rows of one float32 matrix."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from leadline.engine.spaces import Space

# float32 holds whole numbers exactly only up to 2**24, so a row's number is held as two digits in this base.
BASE = 2**16


@dataclass(frozen=True)
class Transitions:
    """Observations and actions are (population, batch, feature); the other fields are (population, batch)."""

    observations: Tensor
    actions: Tensor
    next_observations: Tensor
    next_actions: Tensor
    """The action logged next. Where there is none, the row's own."""
    rewards: Tensor
    """Before any penalty."""
    terminals: Tensor
    """The probability that the episode truly ended. Time limits and rollout horizons are not endings."""
    next_known: Tensor
    """0 where `next_observations` is a placeholder."""
    real: Tensor
    """1 for a logged row, 0 for an imagined one."""
    penalties: Tensor
    floors: Tensor
    """The value below which the penalty may not push this row's target."""

    def backup(self, next_values: Tensor, discount: Tensor) -> Tensor:
        """The one-step target for a critic, r + discount V(s') less the penalty, held constant."""
        target = self.rewards + discount * (1 - self.terminals) * next_values
        return torch.maximum(target - self.penalties, torch.minimum(target, self.floors)).detach()

    def pack(self) -> Tensor:
        columns = [getattr(self, field.name) for field in fields(Transitions)]
        return torch.cat([column if column.ndim > self.rewards.ndim else column[..., None] for column in columns], -1)

    @classmethod
    def unpack(cls, rows: Tensor, space: Space) -> Self:
        """Views into packed rows."""
        widths = [space.observations, space.actions] * 2
        *vectors, scalars = rows.split([*widths, rows.shape[-1] - sum(widths)], -1)
        return cls(*vectors, *scalars.unbind(-1))

    @classmethod
    def width(cls, space: Space) -> int:
        return 2 * (space.observations + space.actions) + len(fields(cls)) - 4


@dataclass(frozen=True)
class NumberedTransitions(Transitions):
    """Logged rows that know their place in the logs."""

    high_digit: Tensor
    low_digit: Tensor

    @property
    def numbers(self) -> Tensor:
        return from_digits(torch.stack([self.high_digit, self.low_digit], -1))


def as_digits(numbers: Tensor) -> Tensor:
    """Row numbers as two float32 columns, to be packed beside other values."""
    return torch.stack([numbers // BASE, numbers % BASE], -1).float()


def from_digits(digits: Tensor) -> Tensor:
    return digits[..., 0].long() * BASE + digits[..., 1].long()
