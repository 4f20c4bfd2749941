"""`leadline train`."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leadline.data.dataset import Dataset
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.gaussian.training import check_learnable
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import plan
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import choose_runtime
from leadline.errors import InputError
from leadline.jobs.cluster import pool_at
from leadline.jobs.execute import checked_data, ensemble_record, execute, split_options
from leadline.jobs.loading import RunPath, reusable_dynamics
from leadline.jobs.methods import config_class
from leadline.jobs.policy_job import policy_record
from leadline.jobs.results import Run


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
    ray: str | None = None,
    share: int | None = None,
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
        ray: The address of a Ray cluster over which to spread the members, or `local`.
        share: Members that train together on one device. By default all, or an equal part for each device of Ray's.
        options: Fields of the method's config, such as `steps`, and of `Reading`.
    """
    reading, settings = split_options(options)
    config, folder = config_class(method).preset(preset).changed(settings), RunFolder(Path(out))
    population = plan(config, seed, seeds, sweep or {})
    runtime = choose_runtime(device, precision, compile, config.steps * len(population.members))
    for name, count in (("episodes", episodes), ("share", share)):
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1, not {count}.")
    folder.check_free()
    data = checked_data(data, reading)

    with pool_at(ray, runtime.device) as (pool, devices):
        share = share if ray is None else share or math.ceil(len(population.members) / devices)
        record = policy_record(method, population, data, runtime, env, share)
        record |= {"preset": preset, "episodes": int(episodes)}
        reused = None
        if dynamics is not None:
            if not record["model_based"]:
                raise InputError(f"{method} uses no model, so leave out --dynamics.")
            reused, record["ensemble_from"] = reusable_dynamics(dynamics, data), str(Path(dynamics).resolve())
        elif record["model_based"]:
            check_learnable(data)
            ensemble = EnsembleConfig.preset(preset)
            ensemble = ensemble if dynamics_steps is None else ensemble.changed({"steps": dynamics_steps})
            record["ensemble"] = ensemble_record(ensemble, len(data), seed, device, precision, compile)
        with folder.create(record, prepare=reused.save if reused else None):
            run = execute(folder, data, pool=pool)
    run.show()
    return run
