"""`leadline dynamics`."""

from pathlib import Path
from typing import Any

from leadline.data.dataset import Dataset
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.gaussian.training import check_learnable
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import check_seeds
from leadline.engine.run_folder import RunFolder
from leadline.jobs.execute import checked_data, data_record, ensemble_record, execute, split_options
from leadline.jobs.results import Run


def train_dynamics(
    data: str | Path | Dataset,
    out: str | Path,
    seed: int = 0,
    preset: Preset = "default",
    device: str | None = None,
    precision: Precision = "auto",
    compile: Compile = "auto",
    **options: Any,
) -> Run:
    """Train an ensemble of dynamics models, which any model-based method can then reuse.

    Args:
        data: A file, a folder, a D4RL name or a Minari id.
        out: A new folder for the run.
        seed: Decides the holdout, the first weights and the batches.
        preset: `paper` gives MOPO's published ensemble.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
        precision: Of matrix products. By default bfloat16 on CPUs that have it in hardware.
        compile: By default, runs that are long enough to repay it are compiled.
        options: Fields of `EnsembleConfig`, and of `Reading`.
    """
    reading, settings = split_options(options)
    config, folder = EnsembleConfig.preset(preset).changed(settings), RunFolder(Path(out))
    check_seeds(seed)
    folder.check_free()
    data = checked_data(data, reading)
    check_learnable(data)
    record = ensemble_record(config, len(data), seed, device, precision, compile)
    with folder.create(record | {"data": data_record(data)}):
        run = execute(folder, data)
    run.show()
    return run
