"""`leadline auto`."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from leadline.data.dataset import Dataset
from leadline.data.recorded import DataRecord
from leadline.dynamics.fitting import check_learnable
from leadline.dynamics.kinds import KINDS
from leadline.dynamics.plant.roles import is_plant
from leadline.engine.population import check_seeds
from leadline.engine.record import AutoRecord, Candidate
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import choose_device
from leadline.errors import InputError
from leadline.evaluation.logs import Episodes
from leadline.evaluation.simulator import schema_in
from leadline.jobs.additions import FURTHER, Limits, Moves, with_additions
from leadline.jobs.candidates import candidates_for
from leadline.jobs.contest import hold_contest
from leadline.jobs.earlier import Earlier
from leadline.jobs.independence import new_to
from leadline.jobs.loading import RunPath
from leadline.jobs.methods import built_in, suited_to
from leadline.jobs.prepare import check_encoder, checked_data, split_options
from leadline.jobs.results import Run
from leadline.parts import name_of
from leadline.policies.method import Method


def auto(
    data: str | Path | Dataset,
    out: str | Path,
    minutes: float = 10,
    env: str | None = None,
    horizon: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | None = None,
    limit: Limits = (),
    max_move: Moves = (),
    travel: float | None = None,
    init: RunPath | None = None,
    **options: Any,
) -> Run:
    """Train many policies, judge them from the logs alone, pick one, and write a report.

    Args:
        data: A file, a folder, a D4RL name or a Minari id.
        out: A new folder for the run.
        minutes: The most time to take. Training is shortened to fit.
        env: A Gymnasium environment in which to measure every candidate afterwards. It cannot change the pick.
        horizon: Steps over which returns are compared. By default, those of a whole logged episode.
        steps: The most updates for each network. By default, as many as suit the dataset.
        seed: Decides the holdouts, the first weights and the batches.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
        limit: A formula that is true where the plant is safe. There may be several.
        max_move: The most that an action may change in a step: one number, or one for each. By default, for a
            plant's table, half as much again as the largest logged move.
        travel: How many times as far as the logs did a policy may move each actuator in all. By default twice for a
            plant's table, and otherwise inf.
        init: A run whose model and policies to start from. The judge starts from nothing, and sees only new rows.
        options: Fields of `Reading`.
    """
    folder, (reading, others) = RunFolder(Path(out)), split_options(options)
    if others:
        raise InputError(f"auto has no option {next(iter(others))!r}. To choose a method's settings, use `train`.")
    if not 0 < minutes < math.inf or (steps is not None and steps < 1):
        raise InputError(f"minutes must be above 0 and steps at least 1, not {minutes} and {steps}.")
    check_seeds(seed)
    device = choose_device(device)
    folder.check_free()
    earlier = None if init is None else Earlier.at(init, folder)
    data = earlier.read(data, reading) if earlier else checked_data(data, reading)
    check_learnable(data)
    check_encoder(data)
    # Moves are measured from the last row, so a user who wants no history at all gets no default limit on them.
    gentle = data.from_table and is_plant(data) and (data.schema.history > 0 or not (data.history_given or earlier))
    travel = (FURTHER if gentle else math.inf) if travel is None else travel
    limit, max_move = earlier.bounds(limit, max_move) if earlier else (limit, max_move)
    data = with_additions(data, not earlier, limit, max_move, travel, gentle=gentle)
    candidates = candidates_for(data, steps)
    if earlier is not None:
        earlier.check_history(data)
        earlier.check_rows(data)
        if name_of(earlier.kind()) not in KINDS:
            raise InputError("`auto` works with the built-in models only. Use `train --init`.")
        Episodes.of(new_to(earlier.needed_model(), data, quiet=True), horizon)
        candidates = {name: _shaped(name, each, data, earlier) for name, each in candidates.items()}
    Episodes.of(data, horizon)
    if env is not None:
        schema_in(env, data)

    record = AutoRecord(
        data=DataRecord.of(data),
        env=env,
        candidates=candidates,
        minutes=float(minutes),
        horizon=horizon,
        steps=steps,
        seed=int(seed),
        device=device,
        init=str(earlier.path) if earlier else None,
    )
    methods = [_method(name, each, data) for name, each in candidates.items()]
    with folder.create(record, partial(earlier.keep, methods=methods) if earlier else None):
        run = hold_contest(folder, data)
    run.show()
    return run


def _method(name: str, candidate: Candidate, data: Dataset) -> Method:
    return suited_to(built_in(name), data, is_plant(data)).changed(candidate.settings)


def _shaped(name: str, candidate: Candidate, data: Dataset, earlier: Earlier) -> Candidate:
    """With the shapes of the earlier networks that it is to start from."""
    method = _method(name, candidate, data)
    changes = {name: value for name, value in earlier.shaped(method).values().items() if value != method.values()[name]}
    return replace(candidate, settings=candidate.settings | changes)
