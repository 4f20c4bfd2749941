"""What a verdict may not rest on: rows that a model was pretrained on, or a judge that is that model's kin.

A pretrained model believes things that the new logs cannot check. A judge with the same beliefs would confirm a policy
that relies on them, so a judge always starts from nothing.
"""

import numpy as np

from leadline.console import say
from leadline.data.dataset import Dataset
from leadline.data.pieces import rows_of
from leadline.data.schema import Array
from leadline.dynamics import kinds, lineage
from leadline.dynamics.fitting import LEAST_ROWS
from leadline.dynamics.trained import FILE, Dynamics
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.loading import load_dynamics
from leadline.jobs.warm_start import init_folder
from leadline.parts import Using


def earlier_model(run: RunFolder, using: Using = ()) -> Dynamics:
    """The model that a run, or the run that it is part of, started from."""
    return kinds.load(init_folder(run), using)


def new_to(earlier: Dynamics, data: Dataset, quiet: bool = False) -> Dataset:
    """The rows on which to judge whatever starts from this model."""
    return _only(data, lineage.unmet(earlier, data), quiet)


def unpretrained(data: Dataset, run: RunFolder, using: Using = ()) -> Dataset:
    """The rows on which to judge this run's policies."""
    own, earlier = _models(run, using)
    rows = lineage.unmet(earlier, data) if earlier else np.arange(len(data))
    if own and own.ancestors:
        rows = np.intersect1d(rows, lineage.not_pretrained(own, data))
    return _only(data, rows)


def check_independent(judge: Dynamics, run: RunFolder | None, using: Using = ()) -> None:
    if judge.ancestors:
        raise InputError("That judge was trained with --init, and a judge must start from nothing. Leave out --judge.")
    models = [model for model in _models(run, using) if model] if run else []
    if any(judge.digest in (model.digest, *model.ancestors) for model in models):
        raise InputError(
            "These policies were trained in that ensemble, or in one that started from it. Leave out --judge, or use "
            "another seed."
        )


def _models(run: RunFolder, using: Using) -> tuple[Dynamics | None, Dynamics | None]:
    """The one that it trained in, and that of the run that it started from."""
    record = run.record
    own = load_dynamics(run.path, using) if record.model_based or record.method == "auto" else None
    return own, earlier_model(run, using) if record.init and (init_folder(run) / FILE).is_file() else None


def _only(data: Dataset, rows: Array, quiet: bool = False) -> Dataset:
    if len(rows) == len(data):
        return data
    if np.count_nonzero(data.next_known[rows]) < LEAST_ROWS:
        raise InputError(
            "The model was pretrained on all or nearly all of these rows, and nothing is judged on such rows. Give "
            "newer logs, or train on these without --init."
        )
    if not quiet:
        say(f"The model was pretrained on {len(data) - len(rows):,} of these rows, so verdicts leave them out.")
    return rows_of(data, rows)
