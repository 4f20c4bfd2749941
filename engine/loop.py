"""The training loop: progress, logging and checkpoints around a trainer."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from torch import Tensor

from leadline.console import messages, say
from leadline.engine.board import Board, Callback
from leadline.engine.checkpoints import restore_checkpoint, save_checkpoint
from leadline.engine.run_folder import RunFolder
from leadline.engine.trainer import BLOCK, Status, Trainer

CHECKPOINT_SECONDS = 30.0
# The wait between checkpoints grows until writing them takes no more than this share of the time.
CHECKPOINT_SHARE = 0.02


class Monitor:
    """Watches a run from the loop. Subclasses override what they need."""

    def state(self) -> dict[str, Tensor]:
        """Live tensors to keep in checkpoints."""
        return {}

    def begin(self, board: Board) -> None:
        """Called before the first update."""

    def stretch(self, usual: int) -> int:
        """How many updates may pass before the next look."""
        return usual

    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        """Called after each stretch of updates."""

    def save(self) -> None:
        """Called with each checkpoint."""

    def finish(self, board: Board) -> None:
        """Called once training is over."""


class Forward(Monitor):
    """Hands every figure that is logged to a callback too."""

    def __init__(self, callback: Callback) -> None:
        self.callback = callback

    def begin(self, board: Board) -> None:
        board.callbacks.append(self.callback)


def forwarding(callback: Callback | None) -> "Watchers":
    return lambda _: [] if callback is None else [Forward(callback)]


# Monitors that a caller adds to a job's own.
Watchers = Callable[[Trainer], Sequence[Monitor]]


def whole_blocks(updates: float) -> int:
    return max(1, round(updates / BLOCK)) * BLOCK


def next_checkpoint(save: Callable[[], None]) -> float:
    """Write one, and return when the next is due."""
    began = time.monotonic()
    save()
    return began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE)


def run_loop(
    title: str, trainer: Trainer, names: Sequence[str], folder: RunFolder, monitors: Sequence[Monitor], stretch: int
) -> None:
    """Train to the end, from the folder's checkpoint if it has one, looking up every `stretch` updates."""
    state = trainer.state()
    for monitor in monitors:
        state |= monitor.state()
    restore_checkpoint(folder.path, state)

    def checkpoint() -> None:
        board.flush()
        save_checkpoint(folder.path, trainer.step, state)
        for monitor in monitors:
            monitor.save()

    board = Board(folder.path / "events", names, trainer.step + 1)
    with closing(board), _progress_bar() as progress:
        show_progress = _reporter(progress, title, trainer)
        for monitor in monitors:
            monitor.begin(board)
        due = time.monotonic() + CHECKPOINT_SECONDS
        while not trainer.finished:
            running, last_good = trainer.running, trainer.step
            asked = min((monitor.stretch(stretch) for monitor in monitors), default=stretch)
            metrics = trainer.advance(min(asked, trainer.steps - trainer.step))
            for member in running:
                if trainer.status[member] == Status.DIVERGED:
                    say(f"{title}: {names[member]} went non-finite. It is stopped and kept as at update {last_good}.")
            board.scalars(metrics, trainer.step, trainer.running)
            trainer.source.report(board, trainer.step, trainer.running)
            for monitor in monitors:
                monitor.watch(board, metrics)
            show_progress()
            if time.monotonic() >= due or trainer.finished:
                due = next_checkpoint(checkpoint)
        for monitor in monitors:
            monitor.finish(board)


def _progress_bar() -> Progress:
    title, rate = (TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[rate]}"))
    return Progress(
        *(title, BarColumn(), MofNCompleteColumn(), rate, TimeRemainingColumn(elapsed_when_finished=True)),
        console=messages,
        refresh_per_second=2,
    )


def _reporter(progress: Progress, title: str, trainer: Trainer) -> Callable[[], None]:
    task = progress.add_task(title, total=trainer.steps, completed=trainer.step, rate="")

    def report() -> None:
        total = trainer.step if trainer.finished else trainer.steps
        progress.update(task, total=total, completed=trainer.step, rate=f"{trainer.updates_per_second:,.0f} updates/s")

    return report
