"""`leadline dynamics`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.data.load import Source
from leadline.data.schema import Schema
from leadline.data.variants import as_variants, each_variant
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.kinds import choose_kind, default_kind
from leadline.dynamics.plant.plant import Plant
from leadline.dynamics.trained import Dynamics
from leadline.engine.board import Callback
from leadline.engine.loop import forwarding
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import check_seeds
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.additions import with_additions
from leadline.jobs.earlier import Earlier
from leadline.jobs.execute import execute
from leadline.jobs.loading import RunPath
from leadline.jobs.prepare import checked_data, dynamics_record, split_options
from leadline.jobs.results import Run
from leadline.parts import distinct, name_of


def train_dynamics(
    data: Source,
    out: str | Path,
    seed: int = 0,
    preset: Preset = "default",
    device: str | None = None,
    precision: Precision = "auto",
    compile: Compile = "auto",
    model: str | type | None = None,
    callback: Callback | None = None,
    init: RunPath | None = None,
    variants: bool = False,
    **options: Any,
) -> Run:
    """Train an ensemble of dynamics models, which any model-based method can then reuse.

    Args:
        data: A file, a folder, a D4RL name or a Minari id.
        out: A new folder for the run.
        seed: Decides the holdout, the first weights and the batches.
        preset: `paper` gives MOPO's published ensemble.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
        precision: Of matrix products. By default the fastest that the device has in hardware. `tf32` needs a GPU.
        compile: By default, runs that are long enough to repay it are compiled. `triton` adds Leadline's GPU kernels.
        model: The kind of model: gaussian, plant, or your own as module:name. By default, the one that suits
            the data, or gaussian if it is given one of that kind's settings.
        callback: Gets a member's name, its updates so far and its metrics, whenever any are logged.
        init: A run whose model to start from. The data is read as that run's was, except as options here say otherwise.
        variants: Each of DATA is another robot or plant, which gets a code of its own. Use the result with --init.
        options: Fields of the model's config, and of `Reading`.
    """
    reading, settings = split_options(options)
    folder, kind = RunFolder(Path(out)), None if model is None else choose_kind(model)
    check_seeds(seed)
    folder.check_free()
    earlier = None if init is None else Earlier.at(init, folder, distinct(kind))
    if earlier is not None:
        if variants:
            raise InputError("A model of several variants is trained from nothing. Leave out --init or --variants.")
        kind, data = earlier.kind(kind), earlier.read(data, reading)
        earlier.check_rows(data)
    else:
        if kind is None and (preset == "paper" or settings.keys() - Plant.Config().hints().keys()):
            kind = Ensemble
        parts = [checked_data(part, reading) for part in (each_variant(data) if variants else [data])]
        data = with_additions(parts[0], kind in (None, Plant))
        kind = kind or default_kind(data)
        data = _coded(parts, data.schema, kind) if variants else data
    usual = kind.Config.preset(preset)
    config = earlier.needed_model().continued(usual, settings) if earlier else usual.changed(settings)
    usual.refuse(kind.ignores(), settings, (), name_of(kind))
    record = dynamics_record(kind, config, data, seed, device, precision, compile)
    with folder.create(replace(record, init=str(earlier.path) if earlier else None), earlier.keep if earlier else None):
        run = execute(folder, data, watchers=forwarding(callback), using=[kind])
    run.show()
    return run


def _coded(parts: list[Dataset], first: Schema, kind: type[Dynamics]) -> Dataset:
    """All the variants' logs, with the context and the history that the first was given."""
    if getattr(kind, "body", None) or not issubclass(kind, Ensemble | Plant):
        raise InputError(f"--variants works with the built-in models, not with {name_of(kind)}.")
    data = as_variants(parts)
    codes = data.schema.observations[len(first.observations) :] if issubclass(kind, Plant) else ()
    return conformed(data, replace(data.schema, context=first.context + codes, history=first.history))
