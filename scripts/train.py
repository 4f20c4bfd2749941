"""`leadline train`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.dynamics.likelihood import EnsembleConfig
from leadline.dynamics.training import check_learnable
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import plan
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import choose_runtime
from leadline.errors import InputError
from leadline.evaluation.simulator import schema_in
from leadline.planners.base import ModelBasedConfig
from leadline.scripts.execute import checked_data, data_record, ensemble_record, execute, split_options
from leadline.scripts.loading import RunPath, load_dynamics
from leadline.scripts.methods import config_class, learner_class
from leadline.scripts.policy_job import check_fits_memory
from leadline.scripts.results import Run


def train(
    method: str,
    data: str | Path | Dataset,
    out: str | Path,
    dynamics: RunPath | None = None,
    env: str | None = None,
    seed: int = 0,
    seeds: int = 1,
    sweep: Mapping[str, Sequence[float]] | None = None,
    preset: Preset = "default",
    episodes: int = 10,
    dynamics_steps: int | None = None,
    device: str | None = None,
    precision: Precision = "auto",
    compile: Compile = "auto",
    **options: Any,
) -> Run:
    """Learn a policy from a dataset.

    Args:
        method: The method's name.
        data: A file, a folder, a D4RL name or a Minari id.
        out: A new folder for the run.
        dynamics: A run whose ensemble to reuse. Without one, a model-based method trains its own first.
        env: A Gymnasium environment in which to measure returns. It also lends its action bounds and, if it is a
            known MuJoCo task, its termination rule.
        seed: The first seed.
        seeds: How many seeds to train side by side.
        sweep: Settings to vary, each with its values. Every combination is trained with every seed.
        preset: `paper` gives the method's published formula, units and settings.
        episodes: Episodes in which each final policy is measured.
        dynamics_steps: The most updates for an ensemble that this run trains.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
        precision: Of matrix products. By default bfloat16 on CPUs that have it in hardware.
        compile: By default, runs that are long enough to repay it are compiled.
        options: Fields of the method's config, such as `steps`, and of `Reading`.
    """
    reading, settings = split_options(options)
    config, folder = config_class(method).preset(preset).changed(settings), RunFolder(Path(out))
    members = plan(config, seed, seeds, sweep or {}).members
    runtime = choose_runtime(device, precision, compile, config.steps * len(members))
    if episodes < 1:
        raise InputError(f"episodes must be at least 1, not {episodes}.")
    folder.check_free()
    data = checked_data(data, reading)
    learner_class(method, data.schema.discrete)
    schema = data.schema if env is None else schema_in(env, data)
    if not len(config.rows(data)):
        raise InputError("No row has a known next observation. Check the episode flags, or give next_observations.")

    reused = own = None
    if isinstance(config, ModelBasedConfig):
        config = config.changed({"lanes": config.lanes_on(runtime)})
        if dynamics is None:
            check_learnable(data)
            ensemble = EnsembleConfig.preset(preset)
            ensemble = ensemble if dynamics_steps is None else ensemble.changed({"steps": dynamics_steps})
            own = ensemble_record(ensemble, len(data), seed, device, precision, compile)
        else:
            reused = load_dynamics(dynamics)
            reused.check_fits(data.schema)
            reused.check_rewards(data)
    elif dynamics is not None:
        raise InputError(f"{method} uses no model, so leave out --dynamics.")
    check_fits_memory(method, config, schema, len(data), len(members), runtime)

    model_based = isinstance(config, ModelBasedConfig)
    lent = {"action bounds": schema != data.schema, "termination rule": model_based and tasks.termination_rule(env)}
    record = {
        "method": method,
        "preset": preset,
        "settings": asdict(config),
        "members": list(map(asdict, members)),
        "data": data_record(data),
        "schema": asdict(schema),
        "runtime": asdict(runtime),
        "model_based": model_based,
        "ensemble": own,
        "ensemble_from": dynamics and str(Path(dynamics).resolve()),
        "env": env,
        "episodes": int(episodes),
        "outside_knowledge": [name for name, used in lent.items() if used],
        "reference_scores": data.reference_for(env),
        "own_reference": data.own_reference,
        "relabelled": data.new_reward is not None,
    }
    with folder.create(record, prepare=reused.save if reused else None):
        run = execute(folder, data)
    run.show()
    return run
