"""What an algorithm is: settings, networks, and a function from a batch to losses."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

import torch
from torch import Tensor, nn

from leadline.engine.noise import Noise
from leadline.engine.population import ConfigT, ModuleT, Settings
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions


class Loss(NamedTuple):
    """Adam lowers the mean of `value` by moving `network`, and nothing else: no need to detach other networks."""

    network: nn.Module
    value: Tensor
    rate: Tensor
    shrink: Tensor | None = None
    """The share by which each weight matrix also shrinks in this update: decoupled weight decay."""


class TargetUpdate(NamedTuple):
    """After each update, `follower` moves this fraction of the way to `leader`."""

    follower: nn.Module
    leader: nn.Module
    rate: Tensor


@dataclass(frozen=True)
class Update:
    """One update's losses, which all step from the same old parameters, and the figures to log.

    Every tensor leads with the population axis; the engine averages over the others.
    """

    losses: dict[str, Loss]
    targets: Sequence[TargetUpdate] = ()
    metrics: dict[str, Tensor] = field(default_factory=dict)


class Learner(nn.Module, Generic[ConfigT]):
    """The base of every algorithm. A subclass builds the networks of one member and defines `update`.

    Read settings that fix shapes from `config`, and per-member ones from `settings`.
    """

    step: Tensor
    """Updates done, shaped (population, 1)."""
    last_step: Tensor
    Batch: type[Transitions] = Transitions
    """What its batches hold."""
    ignores: tuple[str, ...] = ()
    """Settings of its config that it never reads, and which are therefore refused."""

    def __init__(self, config: ConfigT, space: Space) -> None:
        super().__init__()
        self.config, self.space, self.settings = config, space, Settings(config)
        self.register_buffer("step", torch.zeros(1, 1, dtype=torch.int64))
        self.register_buffer("last_step", torch.ones(1, 1, dtype=torch.int64), persistent=False)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        """Plain tensor code: no reading of values, no shape that depends on them, no randomness but `noise`."""
        raise NotImplementedError

    def past(self, fraction: Tensor) -> Tensor:
        """1 once this fraction of the run is done, and 0 before."""
        return (self.step >= fraction * self.last_step).float()

    def annealed(self, rate: Tensor, over: Tensor) -> Tensor:
        """`rate`, falling to zero along a cosine during the last fraction `over` of the run."""
        left = 1 - self.step / self.last_step
        return rate * (1 - torch.cos(math.pi * (left / over.clamp(min=1e-12)).clamp(max=1))) / 2


def frozen_copy(network: ModuleT) -> ModuleT:
    """A copy that no loss moves, such as a target network."""
    return copy.deepcopy(network).requires_grad_(False)
