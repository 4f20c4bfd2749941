"""What watches a policy while it trains."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from leadline.console import say
from leadline.data.schema import Array
from leadline.dynamics.atlas import atlas
from leadline.dynamics.figures import regions
from leadline.dynamics.pessimism import RewardRange
from leadline.dynamics.trained import Dynamics
from leadline.engine.board import Board
from leadline.engine.loop import Monitor
from leadline.engine.threads import worker_pool
from leadline.engine.trainer import Trainer
from leadline.evaluation.simulator import Outcome
from leadline.parts import name_of
from leadline.planners.rollouts import Lanes
from leadline.policies.base import BELIEVED
from leadline.policies.method import Setup
from leadline.policies.policy import Policies

INTERIM_RUNS, INTERIM_EPISODES = 10, 2
# Maps are drawn only while they have taken less than this share of the training time, and a first is guessed at.
DRAWING_SHARE, FIRST_MAP_SECONDS, VISITS = 0.04, 0.3, 600


class ValueWatch(Monitor):
    """Logs what the critic believes beside the most that the logged rewards allow, and says when it runs away."""

    def __init__(
        self, trainer: Trainer, names: Sequence[str], rewards: RewardRange, discounts: Array, unit: float
    ) -> None:
        self.trainer, self.names, self.unit = trainer, names, unit
        self.ceiling = unit * torch.tensor([rewards.best_value(discount) for discount in discounts])
        # An untrained critic's guesses, and a model's rewards, may go a little over.
        self.slack = unit * torch.tensor(0.25 * rewards.typical / (1 - discounts)) + 0.1 * self.ceiling
        if not rewards.typical:  # With no rewards at all, there is nothing to run away from.
            self.slack = self.slack + torch.inf
        self.ran_away = torch.zeros(len(names), dtype=torch.bool)

    def state(self) -> dict[str, Tensor]:
        return {"overestimated": self.ran_away}

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        if BELIEVED not in metrics:
            return
        believed, running = self.unit * metrics[BELIEVED], self.trainer.running
        board.scalars({"value/believed": believed, "value/ceiling": self.ceiling}, self.trainer.step, running)
        for member in running:
            over = bool(believed[member] > self.ceiling[member] + self.slack[member])
            if over and not self.ran_away[member]:
                say(
                    f"Warning: {self.names[member]} values its policy at {believed[member]:.4g}, but the rewards "
                    f"allow at most {self.ceiling[member]:.4g}. Its critic is running away: use more pessimism."
                )
            self.ran_away[member] = over


class SimulatorRuns(Monitor):
    """Plays snapshots of the policies on another thread. Training never waits: if it is busy, a turn is skipped.

    After `finish`, `final` holds the outcome of the final policies.
    """

    final: Outcome

    def __init__(
        self,
        trainer: Trainer,
        snapshot: Callable[[], Policies],
        play: Callable[..., Outcome],
        episodes: int,
        interim: bool,
    ) -> None:
        self.trainer, self.snapshot, self.play, self.episodes = trainer, snapshot, play, episodes
        self.pool = worker_pool(1, 1)
        self.pending: tuple[int, list[int], Future[Outcome]] | None = None
        self.turn = 0 if interim else INTERIM_RUNS

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        if self.pending is not None and self.pending[2].done():
            self._collect(board)
        turn = INTERIM_RUNS * self.trainer.step // self.trainer.steps
        if turn > self.turn and self.pending is None and not self.trainer.finished:
            self.turn = turn
            self._start(INTERIM_EPISODES)

    def finish(self, board: Board) -> None:
        if self.pending is not None:
            self._collect(board)
        self._start(self.episodes)
        self.final = self._collect(board)
        self.pool.shutdown()

    def _start(self, episodes: int) -> None:
        future = self.pool.submit(self.play, self.snapshot(), episodes=episodes)
        self.pending = self.trainer.step, self.trainer.running, future

    def _collect(self, board: Board) -> Outcome:
        assert self.pending is not None
        (step, members, future), self.pending = self.pending, None
        outcome = future.result()
        figures = {"simulator/return": outcome.returns, "value/true": outcome.discounted}
        board.scalars({tag: torch.from_numpy(values.mean(1)) for tag, values in figures.items()}, step, members)
        return outcome


class VisitMaps(Monitor):
    """Draws where each member's rollouts go on the maps of known regions, taking the members in turn."""

    def __init__(self, trainer: Trainer, lanes: Lanes, setup: Setup, dynamics: Dynamics) -> None:
        self.trainer, self.lanes, self.dynamics = trainer, lanes, dynamics
        self.scale = setup.scaling.observations.joined(setup.scaling.actions)
        self.atlas = cache(partial(atlas, dynamics, setup.data))
        self.spent, self.drawn = FIRST_MAP_SECONDS, 0
        self.began: float | None = None

    def trained(self) -> float:
        """Seconds of training since the first look, which leaves out any before a resume."""
        self.began = self.began or float(self.trainer.seconds)
        return float(self.trainer.seconds) - self.began

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        if (running := self.trainer.running) and self.spent < DRAWING_SHARE * self.trained():
            self.draw(board, running[self.drawn % len(running)])

    def finish(self, board: Board) -> None:
        if self.drawn and self.trainer.running:
            self.draw(board, self.trainer.running[0])

    @torch.no_grad()
    def draw(self, board: Board, member: int) -> None:
        began, lanes = time.perf_counter(), self.lanes
        measure, own = lanes.pessimism.form.uncertainty, dict(lanes.pessimism.named_buffers()).get("threshold")
        threshold = self.dynamics.threshold(measure)
        if own is not None and self.trainer.learner.config.standardise:
            threshold = float(own[member]) / float(self.dynamics.reference(measure, True).mean())
        states = lanes.model.observe(lanes.states[:, :VISITS])
        visits = self.scale.invert(torch.cat([states, lanes.policy(states)], -1)[member].cpu().numpy())
        picture = regions(self.atlas(measure), name_of(measure), threshold, np.nan_to_num(visits))
        board.images({"trust/5_visits": picture}, self.trainer.step, member)
        self.spent, self.drawn = self.spent + time.perf_counter() - began, self.drawn + 1
