"""`leadline report`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from leadline.console import show
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.evaluation.records import Record
from leadline.evaluation.report import report_page
from leadline.files import whole_file
from leadline.scripts.loading import RunPath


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


def write_report(runs: list[Path], path: Path, pending: dict[str, Any] | None = None) -> Path:
    """An ensemble that a run borrowed is reported too, if it is still where it was. `pending` is the first run's."""
    folders = [folder for run in runs for folder in _runs_in(run)]
    borrowed = (RunFolder(folder).config.get("ensemble_from") for folder in folders)
    owners = [each for found in borrowed if found for each in (Path(found), Path(found) / "dynamics")]
    folders += [each for each in owners if _is_run(each) and RunFolder(each).config["method"] == "dynamics"]
    folders = list(dict.fromkeys(folders))
    root = os.path.commonpath([folder.parent for folder in folders])
    records = [Record(str(folder.relative_to(root)), RunFolder(folder)) for folder in folders]
    text = report_page([replace(records[0], pending=pending), *records[1:]])
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as partial:
        partial.write_text(text, "utf-8", "replace")
    return path


def _is_run(folder: Path) -> bool:
    return RunFolder(folder).started and any(
        (folder / name).exists() for name in ("events", "dynamics", "summary.json")
    )


def _runs_in(folder: Path) -> list[Path]:
    found = sorted(path.parent for path in folder.resolve().rglob("config.json") if _is_run(path.parent))
    if not found:
        raise InputError(f"{folder} holds no run. Name a folder that a training command wrote with --out.")
    return found
