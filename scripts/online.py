"""`leadline online`."""

from pathlib import Path
from typing import Any

from leadline.data.load import Source
from leadline.engine.board import Callback
from leadline.engine.options import Compile
from leadline.engine.population import check_seeds
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.loading import RunPath
from leadline.jobs.methods import configured, online_method
from leadline.jobs.online.defaults import plan_for, suited_to_online
from leadline.jobs.online.job import learn_online
from leadline.jobs.online.prepare import Footing, online_record
from leadline.jobs.results import Run, parts_for
from leadline.parts import Using, distinct
from leadline.policies.method import Method


def online(
    env: str,
    out: str | Path,
    init: RunPath | None = None,
    method: str | Method | None = None,
    steps: int = 20_000,
    member: int | None = None,
    data: Source | None = None,
    every: int | None = None,
    updates: float | None = None,
    workers: int | None = None,
    dynamics_steps: int | None = None,
    checks: int = 10,
    episodes: int = 5,
    seed: int = 0,
    device: str | None = None,
    compile: Compile = "auto",
    using: Using = (),
    callback: Callback | None = None,
    **settings: Any,
) -> Run:
    """Go on learning in a Gymnasium environment, from a run that learned offline or from nothing.

    Args:
        env: The environment's id.
        out: A new folder for the run.
        init: A run whose policy, model and dataset to go on from. It is left as it is.
        method: By default that run's own, or else sac. a3c is a2c with asynchronous workers, and so cannot be repeated
            or resumed bit for bit.
        steps: Steps to take in the environment.
        member: Which of that run's policies. By default the pick of `auto`, or the first that did not diverge.
        data: That run's dataset, if it has moved or never came from a file.
        every: Steps between rounds of learning. By default 100, or 1,000 if there is a model to update.
        updates: Updates of the policy for each step. By default 1, or 2 if there is a model.
        workers: Processes of a3c, each with its own environment. By default 4.
        dynamics_steps: The most updates of the model in each round.
        checks: How often the policy is measured on the way, in episodes from which nothing is learned.
        episodes: Episodes in each of those measurements, and in the last.
        seed: Decides the starting states, the actions and the batches.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
        compile: By default, runs that are long enough to repay it are compiled.
        using: Parts of your own that the run was trained with.
        callback: Gets the member's name, the steps so far and its metrics, whenever any are logged.
        settings: The method's settings.
    """
    folder = RunFolder(Path(out))
    check_seeds(seed)
    if checks < 0 or episodes < 1:
        raise InputError(f"checks must be at least 0 and episodes at least 1, not {checks} and {episodes}.")
    if init is None and (member is not None or data is not None):
        raise InputError("--member and --data belong to an earlier run. Name it with --init.")
    folder.check_free()
    named = None if method is None else online_method(method)
    using = [*parts_for(init, using), *distinct(named)]
    footing = None if init is None else Footing.of(init, member, data, folder, using)
    usual = footing.method(named, settings) if footing else named or online_method("sac")
    usual = suited_to_online(usual, from_nothing=footing is None, logs=footing.logs if footing else None)
    chosen = configured(usual, settings)
    plan = plan_for(chosen, steps, every, updates, workers, checks, footing is None)
    record = online_record(env, usual, chosen, plan, footing, dynamics_steps, episodes, seed, device, compile)
    with folder.create(record, (lambda path: footing.keep(path, chosen)) if footing else None):
        own = [*using, *distinct(chosen.pessimism and chosen.pessimism.uncertainty)]
        run = learn_online(folder, footing.logs if footing else None, None, own, callback)
    run.show()
    return run
