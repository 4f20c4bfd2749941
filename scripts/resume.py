"""`leadline resume`."""

from pathlib import Path

from leadline.console import say
from leadline.data.load import Source
from leadline.data.recorded import recorded_data
from leadline.engine.board import Callback
from leadline.engine.loop import forwarding
from leadline.engine.record import AutoRecord, DynamicsRecord, PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.candidates import EFFORT
from leadline.jobs.cluster import pool_at
from leadline.jobs.contest import hold_contest
from leadline.jobs.execute import execute
from leadline.jobs.loading import RunPath
from leadline.jobs.methods import METHODS
from leadline.jobs.online.job import learn_online
from leadline.jobs.results import Run, parts_for
from leadline.parts import Using


def resume(
    run: RunPath,
    data: Source | None = None,
    device: str | None = None,
    ray: str | None = None,
    using: Using = (),
    callback: Callback | None = None,
) -> Run:
    """Continue an interrupted run from its last checkpoint.

    Args:
        run: The run's folder.
        data: The run's dataset, if it has moved or never came from a file.
        device: Where to continue. By default where it began, or on the CPU if that device is gone.
        ray: The address of a Ray cluster on which to continue a run that was split into shares, or `local`.
        using: Parts of your own that the run was started with.
        callback: Gets a member's name, its updates so far and its metrics, whenever any are logged.
    """
    folder = RunFolder(Path(run))
    record, using = folder.record, parts_for(run, using)
    if folder.whole and not folder.finished:
        raise InputError(f"This run is part of another. Resume {folder.whole}.")
    if ray is not None and not (isinstance(record, PolicyRecord) and record.share):
        raise InputError("This run was not split into shares, so leave out --ray.")
    with folder.hold():
        if folder.finished:
            say(f"{folder.path} is already finished.")
            result = Run(folder.path, folder.read("summary.json"), using)
        elif isinstance(record, PolicyRecord) and record.online:
            logs = recorded_data(record.data, data) if record.data.rows else None
            result = learn_online(folder, logs, device, using, callback)
        elif isinstance(record, DynamicsRecord | PolicyRecord):
            data = recorded_data(record.data, data)
            with pool_at(ray, device or record.runtime.device) as (pool, _):
                result = execute(folder, data, device, forwarding(callback), using, pool)
        elif callback is not None:
            raise InputError("An `auto` run takes no callback.")
        elif strange := folder.record_as(AutoRecord).candidates.keys() - (EFFORT.keys() & METHODS.keys()):
            raise InputError(f"The run's config.json is damaged: `auto` has no candidate {strange.pop()!r}.")
        else:
            result = hold_contest(folder, recorded_data(record.data, data), device)
    result.show()
    return result
