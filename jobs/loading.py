"""Open what a run has saved."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics.gaussian.ensemble import FILE, Ensemble
from leadline.dynamics.pessimism import RewardRange
from leadline.engine.device_rows import space_of
from leadline.engine.population import Member, Population, Settings
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.storage import load_tensors
from leadline.errors import InputError
from leadline.jobs.methods import METHODS, config_class, learner_class
from leadline.planners.lookahead import Planner, PlanningConfig
from leadline.planners.mpc import MPC
from leadline.planners.planning_policy import PlanningPolicy
from leadline.policies.policy import Policies, Policy
from leadline.policies.support import Support

RunPath = str | PathLike[str]
POLICY_FILE = "policy.safetensors"


def load_dynamics(run: RunPath) -> Ensemble:
    """The ensemble of a `dynamics` run, or of a model-based method's run."""
    for folder in (Path(run), Path(run) / "dynamics"):
        if (folder / FILE).is_file():
            return Ensemble.load(folder)
    if (part := RunFolder(Path(run))).started and part.config.get("model_based") and (whole := part.whole):
        return load_dynamics(whole)
    raise InputError(f"{Path(run)} has no trained ensemble. Name a finished run of `dynamics` or a model-based method.")


def reusable_dynamics(run: RunPath, data: Dataset) -> Ensemble:
    """The same, refused unless it has learned this dataset's columns and reward."""
    ensemble = load_dynamics(run)
    ensemble.check_fits(data.schema)
    ensemble.check_rewards(data)
    return ensemble


def policy_runs(run: RunPath) -> list[Path]:
    """The folders that hold a run's policies: its own, or one for each method that `auto` has trained."""
    if not _is_auto(run):
        return [Path(run)]
    folders = [Path(run) / method for method in RunFolder(Path(run)).config["candidates"] if method in METHODS]
    return [folder for folder in folders if (folder / POLICY_FILE).is_file()] or [Path(run)]


def _is_auto(run: RunPath) -> bool:
    return (folder := RunFolder(Path(run))).started and folder.config["method"] == "auto"


def load_policies(run: RunPath) -> tuple[Policies, dict[str, Any]]:
    """All of a run's policies, and the file's description of them."""
    path = Path(run) / POLICY_FILE
    if not path.is_file():
        raise InputError(f"{Path(run)} has no policy. Name a folder that `leadline train` wrote with --out.")
    weights, about = load_tensors(path)
    schema, config = Schema.from_json(about["schema"]), config_class(about["method"]).stored(about["settings"])
    scaling = Scaling.from_json(about["scaling"])
    with torch.random.fork_rng(devices=[]):
        learner = learner_class(about["method"], schema.discrete)(config, space_of(schema))
    if isinstance(learner, MPC) and isinstance(config, PlanningConfig):
        members = [Member(member["seed"], member["swept"]) for member in about["members"]]
        learner.settings = Population(config, members).build(Settings)
        mdp = config.mdp(load_dynamics(run), scaling, tasks.termination_rule(about["env"]))
        # Only the form of its pessimism matters here: the numbers are among the weights.
        learner.attach(mdp, config.pessimism(RewardRange(1, 0, 0, np.zeros(0)), torch.ones(1)))
    actor = learner.deployed()
    if isinstance(actor, Planner):
        actor.runtime = Runtime(**about["runtime"]).on("cpu")
    for name, tensor in actor.state_dict(keep_vars=True).items():
        tensor.data = weights[f"actor.{name}"]
    support = Support(**{name.split(".")[1]: tensor for name, tensor in weights.items() if name.startswith("support.")})
    return Policies(actor, schema, scaling, support), about


def load_policy(run: RunPath, member: int | None = None) -> Policy:
    """A run's final policy: that of `member`, or else the pick of `auto`, or the first that did not diverge."""
    if _is_auto(run):
        if not (folder := RunFolder(Path(run))).finished:
            raise InputError(f"{folder.path} has not picked a policy yet. Continue it with `leadline resume`.")
        summary = folder.read("summary.json")
        methods, member = (
            [each["method"] for each in summary["members"]],
            summary["selected"] if member is None else member,
        )
        _check_member(run, member, len(methods))
        return load_policy(folder.path / methods[member], member - methods.index(methods[member]))
    policies, about = load_policies(run)
    if member is None:
        member = next((index for index, each in enumerate(about["members"]) if not each["diverged"]), None)
        if member is None:
            raise InputError(f"Every member of {Path(run)} diverged. To load a last good state anyway, name a member.")
    _check_member(run, member, len(policies))
    if isinstance(policies.actor, Planner):
        config = policies.actor.config.changed(about["members"][member]["swept"])
        return PlanningPolicy(policies[member], config, load_dynamics(run))
    return policies[member]


def _check_member(run: RunPath, member: int, members: int) -> None:
    if not 0 <= member < members:
        raise InputError(f"{Path(run)} has members 0 to {members - 1}, not {member}.")
