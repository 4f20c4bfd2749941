"""Where batches come from."""

from collections.abc import Callable, Sequence
from typing import Protocol

import torch
from torch import Tensor

from leadline.engine.board import Board


class Source(Protocol):
    """Hands the engine fixed-shape batches of packed transitions."""

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        """The batches of `count` updates from `step` on, shaped (update, population, batch, column)."""

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint must hold."""

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        """Log whatever there is to say about the rows handed out."""


class LoggedRows:
    """Draws uniformly from the rows listed in `choices`: one list, or one for each member. `table` fetches them."""

    def __init__(self, table: Callable[[Tensor], Tensor], choices: Tensor, batch_size: int) -> None:
        self.table, self.choices, self.batch_size = table, torch.atleast_2d(choices), batch_size

    def pick(self, member: int, generator: torch.Generator, *shape: int) -> Tensor:
        """Random row numbers for one member."""
        choices = self.choices[member % len(self.choices)]
        return torch.take(choices, torch.randint(len(choices), shape, generator=generator, device=choices.device))

    def draw(self, generators: Sequence[torch.Generator], count: int, size: int) -> Tensor:
        picks = torch.stack([self.pick(member, stream, count, size) for member, stream in enumerate(generators)], 1)
        return self.table(picks)

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        return self.draw(generators, count, self.batch_size)

    def state(self) -> dict[str, Tensor]:
        return {}

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        """Logged rows never change, so there is nothing to say."""


def gather(table: Tensor, picks: Tensor) -> Tensor:
    """`table[picks]`, copying whole rows at a time."""
    return table.index_select(0, picks.flatten()).view(*picks.shape, table.shape[1])
