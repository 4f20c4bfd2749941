"""Transitions as the engine holds them: scaled, packed side by side in the rows of one float32 matrix."""

from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Space:
    """The sizes of an observation and an action. Discrete actions are held one-hot, so `actions` counts them."""

    observations: int
    actions: int
    discrete: bool = False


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
