"""Batches of consecutive steps, logged or freshly imagined, for the policy gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from leadline.console import say
from leadline.engine.board import Board
from leadline.engine.config import Fraction, Length
from leadline.engine.population import Population
from leadline.engine.sources import LoggedSequences
from leadline.engine.trainer import BLOCK
from leadline.engine.transitions import Transitions
from leadline.planners.rollouts import Imagination
from leadline.policies.base import PolicyLearner
from leadline.policies.behaviour import fit_behaviour, log_probs_of
from leadline.policies.method import Rows, Setup


@dataclass(frozen=True)
class Segment(Transitions):
    """A batch whose rows come in runs of consecutive steps."""

    log_probs: Tensor
    """Of each action, under whoever took it."""
    continues: Tensor
    """1 if the next row is the next step of the same episode."""


@dataclass(frozen=True)
class Segments(Rows):
    """The learner's `Batch` is `Segment`, and its setting `segment` is their length."""

    horizon: Length = 100
    """Imagined steps from each logged state."""
    real_share: Fraction = 0.25
    """The share of segments that are logged. At 1, no model is trained."""

    @property
    def model_based(self) -> bool:
        return self.real_share < 1

    def ignored(self) -> set[str]:
        return set() if self.model_based else {"horizon"}

    def held(self, config: Any) -> int:
        return int(BLOCK * config.batch_size)

    def build(self, setup: Setup, learner: PolicyLearner[Any]) -> "SegmentRows":
        return SegmentRows(setup, learner, learner.config.segment)


class SegmentRows:
    """The source that `Segments` describes."""

    def __init__(self, setup: Setup, learner: PolicyLearner[Any], length: int) -> None:
        data, log_probs, segments = setup.data, setup.data.action_log_probs, setup.logged.batch_size // length
        if log_probs is None:
            say("The logs have no action probabilities, so importance weights use a fitted logging policy.")
            log_probs = log_probs_of(fit_behaviour(data, setup.schema, setup.runtime), data)
        extras = torch.tensor(np.c_[log_probs + setup.scaling.actions.log_volume, ~data.ends]).float()
        self.logged = LoggedSequences(setup.logged, extras.to(setup.runtime.device), length)
        population: Population[Any] = setup.population
        self.real = [int(each.source.real_share * segments) * length for each in population.configs]
        # A lane for each segment of each update in a block.
        self.imagination = (
            None if setup.dynamics is None else Imagination(setup, learner, BLOCK * segments, setup.runtime)
        )

    def state(self) -> dict[str, Tensor]:
        return {} if self.imagination is None else self.imagination.state()

    def batches(self, step: int, count: int, generators: Sequence[torch.Generator], members: Sequence[int]) -> Tensor:
        batches = self.logged.batches(step, count, generators, members)
        if self.imagination is not None:
            rows = self.imagination.run(step // BLOCK, self.logged.length, members)
            imagined = rearrange(rows, "p t (update lane) f -> update p (lane t) f", update=BLOCK)[:count]
            for member, real in enumerate(self.real):
                batches[:, member, real:] = imagined[:, member, real:]
        return batches

    def report(self, board: Board, step: int, members: Sequence[int]) -> None:
        if self.imagination is not None:
            self.imagination.report(board, step, members)
