"""Advance a population's learner on batches from a source, and keep its members' fates apart."""

import time
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from leadline.engine import memory
from leadline.engine.learner import Learner
from leadline.engine.noise import BLOCK as BLOCK
from leadline.engine.noise import streams
from leadline.engine.optimiser import TrainingStep
from leadline.engine.runtime import Runtime
from leadline.engine.scan import Scan
from leadline.engine.sources import Source


class Status(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    DIVERGED = 2
    DROPPED = 3


class Trainer:
    """`learner` is already stacked and on the runtime's device, with one member for each of `seeds`."""

    @memory.explained()
    def __init__(
        self, learner: Learner[Any], source: Source, seeds: Sequence[int], steps: int, runtime: Runtime
    ) -> None:
        self.learner, self.source, self.seeds = learner, source, seeds
        self.device = torch.device(runtime.device)
        learner.last_step.fill_(steps)
        self.training_step = TrainingStep(learner)
        shape = len(seeds), learner.config.batch_size, learner.Batch.width(learner.space)
        self.scan = Scan(self.training_step, torch.zeros(shape, device=self.device), runtime)
        self.runtime = self.scan.runtime
        self.status = torch.zeros(len(seeds), dtype=torch.int64)
        self.done = torch.zeros((), dtype=torch.int64)
        self.seconds = torch.zeros((), dtype=torch.float64)
        # glibc hands blocks back to the system until it has seen a large one freed, and they fault in again each step.
        torch.empty(30 << 20, dtype=torch.uint8)

    @property
    def step(self) -> int:
        return int(self.done)

    @property
    def steps(self) -> int:
        return int(self.learner.last_step[0])

    @property
    def running(self) -> list[int]:
        return [member for member, status in enumerate(self.status.tolist()) if status == Status.RUNNING]

    @property
    def finished(self) -> bool:
        return self.step >= self.steps or not self.running

    @property
    def updates_per_second(self) -> float:
        return int(self.learner.step.sum()) / float(self.seconds)

    def state(self) -> dict[str, Tensor]:
        """Every live tensor that the future of the run depends on."""
        own = {"status": self.status, "step": self.done, "seconds": self.seconds}
        return own | self.training_step.state_dict() | self.source.state()

    @memory.explained()
    def advance(self, updates: int) -> dict[str, Tensor]:
        """Run this many updates and return each metric's mean, per member.

        A member that goes non-finite is put back as it was before the call, and stopped.
        """
        began, running = time.perf_counter(), self.running
        live = [tensor for tensor in self.training_step.state_dict().values() if len(tensor) == len(self.seeds)]
        before = [tensor.clone() for tensor in live]
        totals, stop = [], self.step + updates
        for step in range(self.step, stop, BLOCK):
            generators = streams(self.seeds, "update", step, self.device)
            batches = self.source.batches(step, min(BLOCK, stop - step), generators, running)
            totals.append(self.scan(batches, generators, running)[0].sum(0))
        means = torch.stack(totals).sum(0) / updates

        totals = [tensor.flatten(1).sum(1).float() for tensor in [means, *live]]
        finite = torch.stack(totals).isfinite().all(0).cpu()
        self.status[~finite & (self.status == Status.RUNNING)] = Status.DIVERGED
        if len(self.running) < len(self.seeds):
            stopped = (self.status != Status.RUNNING).to(self.device)
            for tensor, saved in zip(live, before, strict=True):
                tensor[stopped] = saved[stopped]
        self.done.fill_(stop)
        self.seconds += time.perf_counter() - began
        return dict(zip(self.training_step.metric_names, means.cpu().T, strict=True))
