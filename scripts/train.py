"""`leadline train`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from leadline.data.conforming import conformed
from leadline.data.load import Source
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.kinds import choose_kind
from leadline.dynamics.model import Function, Known
from leadline.dynamics.plant.plant import Plant
from leadline.engine.board import Callback
from leadline.engine.loop import forwarding
from leadline.engine.options import Compile, Precision, Preset
from leadline.engine.population import plan
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.additions import Limits, Moves, with_additions
from leadline.jobs.cluster import pool_at
from leadline.jobs.earlier import Earlier
from leadline.jobs.execute import execute
from leadline.jobs.known import check_known
from leadline.jobs.loading import RunPath, check_reusable, load_dynamics
from leadline.jobs.methods import choose_method, configured, refuse_ignored, suited_to
from leadline.jobs.prepare import checked_data, dynamics_record, kind_for, policy_record, runtime_for, split_options
from leadline.jobs.results import Run, parts_for
from leadline.jobs.seeing import encoder_of, seen_by
from leadline.parts import chosen, distinct, name_of
from leadline.planners.rollouts import Rollouts
from leadline.planners.segments import Segments
from leadline.planners.starts import Starts
from leadline.policies.method import Method


def train(
    method: str | Method,
    data: Source,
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
    model: str | type | None = None,
    reward_function: str | Function | None = None,
    terminal_function: str | Function | None = None,
    callback: Callback | None = None,
    limit: Limits = (),
    max_move: Moves = (),
    init: RunPath | None = None,
    **options: Any,
) -> Run:
    """Learn a policy from a dataset.

    Args:
        method: The method's name, or your own: a `Method`, or its module:name.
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
        precision: Of matrix products. By default the fastest that the device has in hardware. `tf32` needs a GPU.
        compile: By default, runs that are long enough to repay it are compiled. `triton` adds Leadline's GPU kernels.
        ray: The address of a Ray cluster over which to spread the members, or `local`.
        share: Members that train together on one device. By default all, or an equal part for each device of Ray's.
        model: The kind of model: gaussian, plant, or your own as module:name. By default, the one that suits the data.
        reward_function: Computes the reward of imagined steps, in place of the model. Name it as module:name.
        terminal_function: The same for whether they end the episode.
        callback: Gets a member's name, its updates so far and its metrics, whenever any are logged.
        limit: A formula that is true where the plant is safe. There may be several.
        max_move: The most that an action may change in a step: one number, or one for each.
        init: A run whose model and policy to start from. Its way of reading data and its limits are the defaults.
        options: The method's settings, such as `steps`, and fields of `Reading`.
    """
    reading, settings = split_options(options)
    usual, folder = choose_method(method).with_preset(preset), RunFolder(Path(out))
    method = configured(usual, settings)
    population = plan(method, seed, seeds, sweep or {})
    runtime = runtime_for(population, device, precision, compile)
    kind = None if model is None else choose_kind(model)
    known = Known(chosen("function", reward_function), chosen("function", terminal_function))
    own = distinct(method, kind, method.pessimism and method.pessimism.uncertainty, known.reward, known.ending)
    using = parts_for(init, parts_for(dynamics, own))
    earlier = None if init is None else Earlier.at(init, folder, using)
    for name, count in (("episodes", episodes), ("share", share)):
        if count is not None and count < 1:
            raise InputError(f"{name} must be at least 1, not {count}.")
    folder.check_free()
    data, reused = earlier.read(data, reading) if earlier else checked_data(data, reading), None
    refuse_ignored(usual, population, data.schema)
    model_based = any(each.model_based for each in population.configs)
    if not model_based and any(each is not None for each in (dynamics, model, reward_function, terminal_function)):
        raise InputError(f"{method.name} uses no model, so leave out --dynamics, --model and any known function.")
    continued = earlier.model if earlier and model_based and dynamics is None else None
    if earlier and continued:
        kind = earlier.kind(kind)
        earlier.check_rows(data)
    elif model_based and dynamics is not None:
        reused = load_dynamics(dynamics, using)
        data = conformed(seen_by(data, encoder_of(dynamics)), reused.schema, limits=False)
    elif preset == "paper" and model_based:
        kind = kind or Ensemble
    keeps_limits = model_based and isinstance(method.source, Rollouts | Segments | Starts)
    if earlier is not None:
        limit, max_move = earlier.bounds(limit, max_move, keeps_limits)
    if limit and not keeps_limits:
        raise InputError(
            f"{method.name} does not train on rollouts, so it cannot keep a --limit. Use mopo or gradient."
        )
    free = model_based and not reused and issubclass(Plant, method.needs) and kind in (None, Plant)
    data = with_additions(data, free and not earlier, limit, max_move, history=method.history)
    check_known(known, data)
    if reused is not None:
        check_reusable(reused, data)
    kind = kind_for(method, kind, data, reused) if model_based else None
    if kind and preset == "default":
        population = replace(population, config=suited_to(method, data, issubclass(kind, Plant), settings))
    if earlier is not None:
        earlier.check_history(data)
        given = method.hints() if preset == "paper" else settings
        population = replace(population, config=earlier.shaped(population.config, given))
        earlier.announce(population.config, continued is not None)

    with pool_at(ray, runtime.device) as (pool, devices):
        share = share if ray is None else share or math.ceil(len(population.members) / devices)
        record = replace(
            policy_record(population, data, runtime, env, share),
            preset=preset,
            episodes=int(episodes),
            reward_function=known.reward and name_of(known.reward),
            terminal_function=known.ending and name_of(known.ending),
            init=str(earlier.path) if earlier else None,
        )
        if dynamics is not None:
            record = replace(record, ensemble_from=str(Path(dynamics).resolve()))
        elif kind is not None:
            config, length = kind.Config.preset(preset), {} if dynamics_steps is None else {"steps": dynamics_steps}
            config = continued.continued(config, length) if continued else config.changed(length)
            where = runtime.device if method.compiles else device
            ensemble = dynamics_record(kind, config, data, seed, where, precision, compile)
            record = replace(record, ensemble=replace(ensemble, init=record.init if continued else None))

        def prepare(path: Path) -> None:
            if reused is not None:
                reused.save(path)
            if earlier is not None:
                earlier.keep(path, [population.config])

        with folder.create(record, prepare):
            run = execute(folder, data, watchers=forwarding(callback), using=using, pool=pool)
    run.show()
    return run
