"""`leadline report`."""

from pathlib import Path

from leadline.console import show
from leadline.errors import InputError
from leadline.jobs.loading import RunPath
from leadline.reports.writing import write_report


def report(*runs: RunPath, out: str | Path | None = None) -> Path:
    """Write one self-contained HTML page about these runs.

    Args:
        runs: Run folders, or folders that hold runs.
        out: A new file. By default report.html in the first folder, where an earlier report is replaced.
    """
    if not runs:
        raise InputError("Name at least one run.")
    if out is not None and Path(out).exists():
        raise InputError(f"{out} already exists, and is never overwritten. Choose another --out.")
    path = write_report([Path(run) for run in runs], Path(out or Path(runs[0]) / "report.html"))
    show(f"Wrote {path}.")
    return path
