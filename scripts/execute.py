"""Carry out what a run folder's record describes. Starting a run and resuming one are the same thing from here on."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from leadline.console import say
from leadline.data.audit import audit
from leadline.data.dataset import Dataset
from leadline.data.load import load_dataset
from leadline.data.reading import Reading
from leadline.data.schema import Schema
from leadline.dynamics.likelihood import EnsembleConfig
from leadline.dynamics.training import EnsembleJob, default_steps
from leadline.engine.options import Compile, Precision
from leadline.engine.population import Member, Population
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime, choose_runtime
from leadline.scripts.loading import load_dynamics
from leadline.scripts.methods import config_class
from leadline.scripts.policy_job import PolicyJob
from leadline.scripts.results import Run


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


def execute(folder: RunFolder, data: Dataset, device: str | None = None) -> Run:
    """Finish the run in a folder that the caller holds, on `device` if not on the one recorded."""
    record, began = folder.config, time.perf_counter()
    runtime = Runtime(**record["runtime"]).on(device)
    job: EnsembleJob | PolicyJob
    if record["method"] == "dynamics":
        job = EnsembleJob(data, EnsembleConfig(**record["settings"]), record["seed"], runtime)
    else:
        if record["ensemble"] is not None:
            _own_ensemble(RunFolder(folder.path / "dynamics"), record, data, device)
        config = config_class(record["method"])(**record["settings"])
        job = PolicyJob(
            method=record["method"],
            data=data,
            schema=Schema.from_json(record["schema"]),
            population=Population(config, [Member(**member) for member in record["members"]]),
            runtime=runtime,
            ensemble=load_dynamics(folder.path) if record["model_based"] else None,
            env=record["env"],
            episodes=record["episodes"],
        )
    say(f"Training {record['method']} on {len(data):,} rows ({runtime}).")
    summary = {"method": record["method"], "runtime": str(runtime), **job.run(folder)}
    folder.write("summary.json", {"seconds": time.perf_counter() - began, **summary})
    return Run(folder.path, folder.read("summary.json"))


def _own_ensemble(folder: RunFolder, record: dict[str, Any], data: Dataset, device: str | None) -> None:
    """A run within the run, which any other method can reuse."""
    if not folder.finished:
        started = (folder.path / "config.json").exists()
        with folder.hold() if started else folder.create(record["ensemble"] | {"data": record["data"]}):
            execute(folder, data, device)
