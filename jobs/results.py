"""What a training command returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leadline.reports.terminal import show_run


@dataclass(frozen=True)
class Run:
    """A finished run. It is a path too: `load_policy(run)` works."""

    path: Path
    summary: dict[str, Any]
    """The contents of its summary.json."""

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def members(self) -> list[dict[str, Any]]:
        return list(self.summary["members"])

    def show(self) -> None:
        show_run(self.path, self.summary)
