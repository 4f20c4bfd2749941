"""Fit a run into the time that it is allowed."""

import time
from collections.abc import Mapping

from torch import Tensor

from leadline.engine.board import Board
from leadline.engine.loop import Monitor, whole_blocks
from leadline.engine.trainer import BLOCK, Trainer


class Pace(Monitor):
    """Moves a run's last update, and its annealing with it, so that it ends by `deadline` on the monotonic clock.

    The choice is part of each checkpoint, so a resumed run keeps to what was decided and is allowed only the rest.
    """

    def __init__(self, trainer: Trainer, deadline: float) -> None:
        self.trainer, self.deadline, self.planned, self.began = trainer, deadline, trainer.steps, time.monotonic()

    def state(self) -> dict[str, Tensor]:
        return {"last_step": self.trainer.learner.last_step}

    def stretch(self, usual: int) -> int:
        """Short until the speed is known, and never a large part of a run that has been shortened."""
        return min(usual, whole_blocks(self.trainer.step), whole_blocks(self.trainer.steps / 10))

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        trainer, used = self.trainer, float(self.trainer.seconds)
        if not trainer.finished:
            left = self.deadline - max(time.monotonic(), self.began + used)
            blocks = int(left * trainer.step / used / BLOCK)
            trainer.learner.last_step.fill_(min(self.planned, trainer.step + BLOCK * max(1, blocks)))
