"""`leadline resume`."""

from pathlib import Path

from leadline.console import say
from leadline.data.dataset import Dataset
from leadline.data.load import load_dataset
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.cluster import pool_at
from leadline.jobs.contest import hold_contest
from leadline.jobs.execute import execute
from leadline.jobs.loading import RunPath
from leadline.jobs.results import Run


def resume(
    run: RunPath, data: str | Path | Dataset | None = None, device: str | None = None, ray: str | None = None
) -> Run:
    """Continue an interrupted run from its last checkpoint.

    Args:
        run: The run's folder.
        data: The run's dataset, if it has moved or never came from a file.
        device: Where to continue. By default where it began, or on the CPU if that device is gone.
        ray: The address of a Ray cluster on which to continue a run that was split into shares, or `local`.
    """
    folder = RunFolder(Path(run))
    record = folder.config
    recorded = record["data"]
    if folder.whole and not folder.finished:
        raise InputError(f"This run is part of another. Resume {folder.whole}.")
    if ray is not None and not record.get("share"):
        raise InputError("This run was not split into shares, so leave out --ray.")
    with folder.hold():
        if folder.finished:
            say(f"{folder.path} is already finished.")
            result = Run(folder.path, folder.read("summary.json"))
        else:
            source = recorded["source"] or {"path": None, "options": {}}
            if not isinstance(data, Dataset):
                if data is None and source["path"] is None:
                    raise InputError("This run's dataset was in memory. Pass it again: leadline.resume(run, data).")
                data = load_dataset(data or source["path"], **source["options"])
            if data.fingerprint != recorded["sha256"]:
                raise InputError(
                    f"The dataset is not the one that this run began with: it has {len(data):,} rows, the run's had "
                    f"{recorded['rows']:,}, and their hashes differ. Name the original with --data, or start a new run."
                )
            if record["method"] == "auto":
                result = hold_contest(folder, data, device)
            else:
                with pool_at(ray, device or record["runtime"]["device"]) as (pool, _):
                    result = execute(folder, data, device, pool=pool)
    result.show()
    return result
