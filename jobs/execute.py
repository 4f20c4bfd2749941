"""Carry out what a run folder's record describes. Starting a run and resuming one are the same thing from here on."""

import shutil
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from leadline.console import say
from leadline.data.audit import audit
from leadline.data.dataset import Dataset
from leadline.data.load import load_dataset
from leadline.data.reading import Reading
from leadline.data.schema import Schema
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.gaussian.training import EnsembleJob, default_steps
from leadline.engine.loop import Watchers
from leadline.engine.options import Compile, Precision
from leadline.engine.population import Member, Population
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.jobs.cluster import Pool, in_turn
from leadline.jobs.loading import load_dynamics
from leadline.jobs.methods import config_class
from leadline.jobs.policy_job import PolicyJob
from leadline.jobs.results import Run
from leadline.jobs.shares import SHARES, gather, shares


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that say how to read the data, and the settings."""
    reading = {name: value for name, value in options.items() if name in Reading.__annotations__}
    return reading, {name: value for name, value in options.items() if name not in reading}


def checked_data(source: str | Path | Dataset, reading: dict[str, Any]) -> Dataset:
    """Training says first whatever `inspect` would warn of."""
    data = load_dataset(source, **reading)
    for warning in audit(data).warnings:
        say(f"Warning: {warning}")
    return data


def data_record(data: Dataset) -> dict[str, Any]:
    return {"source": data.source, "sha256": data.fingerprint, "rows": len(data), "env": data.env}


def ensemble_record(
    config: EnsembleConfig, rows: int, seed: int, device: str | None, precision: Precision, compile: Compile
) -> dict[str, Any]:
    config = config.changed({"steps": config.steps or default_steps(rows, config.batch_size)})
    runtime = choose_runtime(device, precision, compile, (config.steps or 0) * config.members)
    return {"method": "dynamics", "settings": asdict(config), "seed": int(seed), "runtime": asdict(runtime)}


def execute(
    folder: RunFolder, data: Dataset, device: str | None = None, watchers: Watchers = lambda _: (), pool: Pool = in_turn
) -> Run:
    """Finish the run in a folder that the caller holds, on `device` if not on the one recorded."""
    record, began = folder.config, time.perf_counter()
    if record.get("ensemble") is not None:
        own = record["ensemble"] | {"data": record["data"]}
        pool(data, [partial(finish, RunFolder(folder.path / "dynamics"), own, device=device)])
    if record.get("share"):
        pool(data, [partial(finish, part, own, device=device) for part, own in shares(folder)])
        summary = gather(folder)
    else:
        runtime = Runtime(**record["runtime"]).on(device)
        say(f"Training {record['method']} on {len(data):,} rows ({runtime}).")
        summary = {"method": record["method"], "runtime": str(runtime)} | _job(folder, data, runtime).run(
            folder, watchers
        )
    folder.write("summary.json", summary | {"seconds": time.perf_counter() - began})
    if record.get("share"):
        shutil.rmtree(folder.path / SHARES)
    return Run(folder.path, folder.read("summary.json"))


def finish(folder: RunFolder, record: dict[str, Any], data: Dataset, **options: Any) -> None:
    """Start or continue a run within a run. It waits for the lock, which a lost worker may be slow to give up."""
    if not folder.finished:
        with folder.hold(wait=60) if folder.started else folder.create(record):
            execute(folder, data, **options)


def _job(folder: RunFolder, data: Dataset, runtime: Runtime) -> EnsembleJob | PolicyJob:
    record = folder.config
    if record["method"] == "dynamics":
        return EnsembleJob(data, EnsembleConfig.stored(record["settings"]), record["seed"], runtime)
    config = config_class(record["method"]).stored(record["settings"])
    return PolicyJob(
        method=record["method"],
        data=data,
        schema=Schema.from_json(record["schema"]),
        population=Population(config, [Member(**member) for member in record["members"]]),
        runtime=runtime,
        ensemble=load_dynamics(folder.path) if record["model_based"] else None,
        env=record["env"],
        episodes=record["episodes"],
    )
