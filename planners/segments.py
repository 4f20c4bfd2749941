"""Batches of consecutive steps, logged or freshly imagined, for the policy gradient."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor

from leadline.engine.board import Board
from leadline.engine.population import Population
from leadline.engine.sources import LoggedRows
from leadline.engine.trainer import BLOCK
from leadline.planners.policy_gradient import A2CConfig
from leadline.planners.rollouts import Imagination


def lanes_for(config: A2CConfig) -> int:
    """One for each segment of each update in a block."""
    return BLOCK * config.batch_size // config.segment


class SegmentRows:
    """`extras` holds each logged row's log-probability and whether its episode continues, as `Segments` has them."""

    def __init__(
        self, logged: LoggedRows, extras: Tensor, population: Population[A2CConfig], imagination: Imagination | None
    ) -> None:
        self.logged, self.extras, self.imagination, self.config = logged, extras, imagination, population.config
        self.segments = self.config.batch_size // self.config.segment
        self.real = [int(each.real_share * self.segments) * each.segment for each in population.configs]

    def state(self) -> dict[str, Tensor]:
        return {} if self.imagination is None else self.imagination.state()

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        length, device = self.config.segment, self.extras.device
        firsts = [self.logged.pick(member, stream, count, self.segments) for member, stream in enumerate(generators)]
        picks = (torch.stack(firsts, 1)[..., None] + torch.arange(length, device=device)).flatten(2) % len(self.extras)
        batches = torch.cat([self.logged.table(picks), self.extras[picks]], -1)
        if self.imagination is not None:
            rows = self.imagination.run(step // BLOCK, length, members)
            imagined = rearrange(rows, "p t (update lane) f -> update p (lane t) f", update=BLOCK)[:count]
            for member, real in enumerate(self.real):
                batches[:, member, real:] = imagined[:, member, real:]
        return batches

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        if self.imagination is not None:
            self.imagination.report(board, step, members)
