"""What watches a policy while it trains."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future

import torch
from torch import Tensor

from leadline.engine.board import Board
from leadline.engine.loop import Monitor
from leadline.engine.threads import worker_pool
from leadline.engine.trainer import Trainer
from leadline.evaluation.simulator import Outcome
from leadline.policies.policy import Policies

INTERIM_RUNS, INTERIM_EPISODES = 10, 2


class SimulatorRuns(Monitor):
    """Plays snapshots of the policies on another thread. Training never waits: if it is busy, a turn is skipped.

    After `finish`, `final` holds the outcome of the final policies.
    """

    final: Outcome

    def __init__(
        self, trainer: Trainer, snapshot: Callable[[], Policies], play: Callable[..., Outcome], episodes: int
    ) -> None:
        self.trainer, self.snapshot, self.play, self.episodes = trainer, snapshot, play, episodes
        self.pool = worker_pool(1, 1)
        self.pending: tuple[int, list[int], Future[Outcome]] | None = None
        self.turn = 0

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
        figures = {"simulator/return": outcome.returns, "simulator/discounted_return": outcome.discounted}
        board.scalars({tag: torch.from_numpy(values.mean(1)) for tag, values in figures.items()}, step, members)
        return outcome
