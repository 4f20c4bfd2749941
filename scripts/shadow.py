"""`leadline shadow`."""

from pathlib import Path
from typing import Any

from leadline.console import show_json
from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.engine.run_folder import RunFolder
from leadline.evaluation.shadowing import differences, still_predicts
from leadline.evaluation.targets import TargetPolicy
from leadline.jobs.loading import RunPath, dynamics_folder, load_dynamics, load_policy
from leadline.jobs.prepare import checked_data, reading_for
from leadline.jobs.results import parts_for
from leadline.jobs.seeing import seen_by
from leadline.parts import Using
from leadline.reports.terminal import show_shadow


def shadow(
    run: RunPath,
    data: str | Path | Dataset,
    member: int | None = None,
    json: bool = False,
    using: Using = (),
    **options: Any,
) -> dict[str, Any]:
    """Say whether a run's model still predicts newer logs, and what its policy would have done in them.

    Args:
        run: The run's folder.
        data: The newer logs. They are read as the run's were, except as options here say otherwise.
        member: Which member. By default the pick of `auto`, or the first that did not diverge.
        json: Print JSON instead of tables.
        using: Parts of your own that the run was trained with.
        options: Fields of `Reading`.
    """
    record, using = RunFolder(Path(run)).record, parts_for(run, using)
    policy = load_policy(run, member, using)
    data = conformed(seen_by(checked_data(data, reading_for(record, data, options)), policy.encoder), policy.schema)
    found = {"rows": len(data), "model": None} | differences(TargetPolicy(policy, data.schema), data)
    if record.model_based or record.method == "auto":
        dynamics, folder = load_dynamics(run, using), RunFolder(dynamics_folder(run))
        before = folder.read("summary.json").get("held_out", {}) if folder.finished else {}
        found["model"] = still_predicts(dynamics, data, before.get("error_by_step", []))
    if json:
        show_json(found)
    else:
        show_shadow(found)
    return found
