"""`leadline dynamics`."""

from pathlib import Path
from typing import Any

from leadline.data.load import Source
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.kinds import choose_kind, default_kind
from leadline.dynamics.plant.plant import Plant
from leadline.engine.board import Callback
from leadline.engine.loop import forwarding
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import check_seeds
from leadline.engine.run_folder import RunFolder
from leadline.jobs.additions import with_additions
from leadline.jobs.execute import execute
from leadline.jobs.prepare import checked_data, dynamics_record, split_options
from leadline.jobs.results import Run
from leadline.parts import name_of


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
        options: Fields of the model's config, and of `Reading`.
    """
    reading, settings = split_options(options)
    folder, kind = RunFolder(Path(out)), None if model is None else choose_kind(model)
    check_seeds(seed)
    folder.check_free()
    if kind is None and (preset == "paper" or settings.keys() - Plant.Config().hints().keys()):
        kind = Ensemble
    data = with_additions(checked_data(data, reading), kind in (None, Plant))
    kind = kind or default_kind(data)
    usual = kind.Config.preset(preset)
    config = usual.changed(settings)
    usual.refuse(kind.ignores(), settings, (), name_of(kind))
    with folder.create(dynamics_record(kind, config, data, seed, device, precision, compile)):
        run = execute(folder, data, watchers=forwarding(callback), using=[kind])
    run.show()
    return run
