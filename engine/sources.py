"""Where batches come from."""

from collections.abc import Callable, Sequence
from functools import partial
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

    def numbers(self, generators: Sequence[torch.Generator], count: int, size: int) -> Tensor:
        """Random row numbers, shaped (count, population, size)."""
        return torch.stack([self.pick(member, stream, count, size) for member, stream in enumerate(generators)], 1)

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        return self.table(self.numbers(generators, count, self.batch_size))

    def state(self) -> dict[str, Tensor]:
        return {}

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        """Logged rows never change, so there is nothing to say."""


class LoggedSequences(LoggedRows):
    """Each batch is made of runs of `length` consecutive rows. `extras` holds further columns for every logged row.

    A run may cross an episode's end, so one of the extras should say where those are.
    """

    def __init__(self, rows: LoggedRows, extras: Tensor, length: int) -> None:
        super().__init__(rows.table, rows.choices, rows.batch_size)
        self.extras, self.length = extras, length

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        firsts = self.numbers(generators, count, self.batch_size // self.length)
        picks = (firsts[..., None] + torch.arange(self.length, device=firsts.device)).flatten(2) % len(self.extras)
        return torch.cat([self.table(picks), self.extras[picks]], -1)


class GrowingRows(LoggedRows):
    """Draws from the packed rows that have been added so far, of which there may be `capacity`."""

    def __init__(self, capacity: int, width: int, batch_size: int, device: str) -> None:
        self.rows, self.count = torch.zeros(capacity, width, device=device), 0
        super().__init__(partial(gather, self.rows), torch.arange(0, device=device), batch_size)

    def add(self, rows: Tensor, choices: Tensor) -> None:
        """`choices` lists those of the rows that may be drawn, each as often as it should be."""
        self.rows[self.count : self.count + len(rows)] = rows
        self.choices = torch.cat([self.choices, self.count + choices[None]], 1)
        self.count += len(rows)


class LatestRows(LoggedRows):
    """Every batch is just `rows`, in order."""

    def __init__(self, batch_size: int, device: str) -> None:
        self.rows = torch.empty(0, device=device)
        super().__init__(lambda picks: gather(self.rows, picks), torch.arange(batch_size, device=device), batch_size)

    def numbers(self, generators: Sequence[torch.Generator], count: int, size: int) -> Tensor:
        return torch.broadcast_to(self.choices, (count, len(generators), size))


def gather(table: Tensor, picks: Tensor) -> Tensor:
    """`table[picks]`, copying whole rows at a time."""
    return table.index_select(0, picks.flatten()).view(*picks.shape, table.shape[1])
