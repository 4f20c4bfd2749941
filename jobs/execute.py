"""Carry out what a run folder's record describes. Starting a run and resuming one are the same thing from here on."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from leadline.console import say
from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.kinds import stored_kind
from leadline.dynamics.lineage import remember
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.uncertainty import MEASURES
from leadline.engine import memory
from leadline.engine.loop import Watchers
from leadline.engine.population import Population
from leadline.engine.record import DynamicsRecord, PolicyRecord, Record
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.errors import InputError
from leadline.jobs.cluster import Pool, in_turn
from leadline.jobs.independence import earlier_model
from leadline.jobs.known import known_outcomes
from leadline.jobs.loading import load_dynamics
from leadline.jobs.methods import stored_method
from leadline.jobs.policy_job import train_policies
from leadline.jobs.prepare import check_fits
from leadline.jobs.results import Run
from leadline.jobs.seeing import seen_in
from leadline.jobs.shares import SHARES, gather, shares
from leadline.jobs.warm_start import WarmStart
from leadline.parts import Using, name_of
from leadline.policies.method import Setup


@memory.explained()
def execute(
    folder: RunFolder,
    data: Dataset,
    device: str | None = None,
    watchers: Watchers = lambda _: (),
    using: Using = (),
    pool: Pool = in_turn,
) -> Run:
    """Finish the run in a folder that the caller holds, on `device` if not on the one recorded."""
    record, began = folder.record, time.perf_counter()
    job = Job(folder, seen_in(folder, data), device, watchers, using, pool)
    summary = job.model(record) if isinstance(record, DynamicsRecord) else job.policies(folder.record_as(PolicyRecord))
    folder.write("summary.json", {"method": record.method} | summary | {"seconds": time.perf_counter() - began})
    shutil.rmtree(folder.path / SHARES, ignore_errors=True)
    return Run(folder.path, folder.read("summary.json"), using)


def finish(folder: RunFolder, record: Record, data: Dataset, **options: Any) -> None:
    """Start or continue a run within a run. It waits for the lock, which a lost worker may be slow to give up."""
    if not folder.finished:
        with folder.hold(wait=60) if folder.started else folder.create(record):
            execute(folder, data, **options)


def fitted(kind: type[Dynamics], job: Fitting) -> tuple[Dynamics, dict[str, Any]]:
    """A trained model that knows its rows and its ancestors, and entries for its run's summary."""
    dynamics, found = kind.fit(job)
    if not dynamics.held_out:
        raise InputError(f"{name_of(kind)} was not calibrated. End its `fit` with `diagnose(model, job)`.")
    remember(dynamics, job.data, job.split[1], job.earlier)
    return dynamics, found | ({"code": job.origin.code.tolist()} if job.origin and len(job.origin.code) else {})


@dataclass(frozen=True)
class Job:
    folder: RunFolder
    data: Dataset
    device: str | None
    watchers: Watchers
    using: Using
    pool: Pool

    def model(self, record: DynamicsRecord) -> dict[str, Any]:
        kind, runtime = stored_kind(record.model, self.using), self._runtime(record)
        config, _ = kind.plan(kind.Config().changed(record.settings), self.data)
        earlier = earlier_model(self.folder, self.using) if record.init else None
        job = Fitting(self.data, config, record.seed, runtime, self.folder, self.watchers, earlier)
        dynamics, found = fitted(kind, job)
        dynamics.save(self.folder.path)
        return {"model": record.model, "runtime": str(runtime), "steps": 0, "members": []} | found

    def policies(self, record: PolicyRecord) -> dict[str, Any]:
        folder, data = self.folder, self.data
        method = stored_method(record.method, record.settings, self.using)
        known = known_outcomes(record.reward_function, record.terminal_function, record.stock_env, self.using)
        check_fits(record, method, data)
        if record.ensemble is not None:
            self.pool(data, [self._part(RunFolder(folder.path / "dynamics"), record.ensemble)])
        dynamics = load_dynamics(folder.path, self.using) if record.model_based else None
        measure = method.pessimism and method.pessimism.uncertainty
        if dynamics and measure and measure not in MEASURES and not record.within:
            # A measure of the user's own needs its held-out quantiles, so the run keeps a copy of the model with them.
            dynamics.calibrate(data, measures=[measure])
            dynamics.save(folder.path)
        if record.share:
            self.pool(data, [self._part(*share) for share in shares(folder)])
            return gather(folder)

        ends = record.terminal_function is not None or tasks.known_to_end(record.stock_env)
        runtime = self._runtime(record, None if method.compiles else "cpu")
        setup = Setup(Population(method, record.members), data, record.schema, runtime, dynamics, known, ends)
        if record.init and (start := WarmStart.kept(folder, method, self.using)):
            setup = start.applied(setup)
        return train_policies(setup, record, folder, self.watchers)

    def _part(self, folder: RunFolder, record: Record) -> Callable[[Dataset], None]:
        return partial(finish, folder, record, device=self.device, watchers=self.watchers, using=self.using)

    def _runtime(self, record: DynamicsRecord | PolicyRecord, device: str | None = None) -> Runtime:
        runtime = record.runtime.on(device or self.device)
        say(f"Training {record.method} on {len(self.data):,} rows ({runtime}).")
        return runtime
