"""Find the runs that a report is about, and write its file."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from leadline.engine.record import PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.files import whole_file
from leadline.reports.records import RunView
from leadline.reports.report import report_page


def write_report(runs: list[Path], path: Path, pending: dict[str, Any] | None = None) -> Path:
    """An ensemble that a run borrowed is reported too, if it is still where it was. `pending` is the first run's."""
    folders = [folder for run in runs for folder in _runs_in(run)]
    borrowed = (each.ensemble_from for folder in folders if isinstance(each := RunFolder(folder).record, PolicyRecord))
    owners = [each for found in borrowed if found for each in (Path(found), Path(found) / "dynamics")]
    folders += [each for each in owners if _is_run(each) and RunFolder(each).record.method == "dynamics"]
    folders = list(dict.fromkeys(folders))
    root = os.path.commonpath([folder.parent for folder in folders])
    records = [RunView(str(folder.relative_to(root)), RunFolder(folder)) for folder in folders]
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
