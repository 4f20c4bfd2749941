"""What a training command returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leadline.parts import Using
from leadline.reports.terminal import show_run


@dataclass(frozen=True)
class Run:
    """A finished run. It is a path too: `load_policy(run)` works."""

    path: Path
    summary: dict[str, Any]
    """The contents of its summary.json."""
    using: Using = field(default=(), repr=False, compare=False)
    """The parts of the user's own that it was trained with, which go wherever it is passed."""

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def members(self) -> list[dict[str, Any]]:
        return list(self.summary["members"])

    def show(self) -> None:
        show_run(self.path, self.summary)


def parts_for(run: object, using: Using) -> Using:
    """The parts that are offered for opening this run."""
    using = using if isinstance(using, list | tuple) else [using]
    return [*using, *run.using] if isinstance(run, Run) else using
