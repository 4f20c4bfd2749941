"""Open what a run has saved. `using` offers again any parts of the user's own that the run was trained with."""

from dataclasses import dataclass, field
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import torch

from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics import kinds
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.trained import FILE, Dynamics
from leadline.engine.population import Member, Population
from leadline.engine.record import AutoRecord
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.storage import load_tensors
from leadline.engine.typed import from_json
from leadline.errors import InputError
from leadline.jobs.known import known_outcomes
from leadline.jobs.methods import METHODS, stored_method
from leadline.jobs.results import parts_for
from leadline.parts import Using
from leadline.policies.method import Saved
from leadline.policies.policy import Policies, Policy
from leadline.policies.support import Support

RunPath = str | PathLike[str]
POLICY_FILE = "policy.safetensors"


@dataclass(frozen=True)
class SavedMember:
    seed: int
    swept: dict[str, float]
    diverged: bool


@dataclass(frozen=True)
class PolicyFile:
    """The description in a policy file."""

    method: str
    settings: dict[str, Any]
    members: list[SavedMember]
    schema: Schema
    scaling: Scaling
    runtime: Runtime = field(default_factory=Runtime)
    env: str | None = None
    """The task whose termination rule its model keeps to."""
    reward_function: str | None = None
    terminal_function: str | None = None


class Loaded(NamedTuple):
    policies: Policies
    about: PolicyFile
    saved: Saved

    def policy(self, member: int) -> Policy:
        return self.saved.population.configs[member].present(self.policies[member], self.saved)


def dynamics_folder(run: RunPath) -> Path:
    for folder in (Path(run), Path(run) / "dynamics"):
        if (folder / FILE).is_file():
            return folder
    if (part := RunFolder(Path(run))).started and part.record.model_based and (whole := part.whole):
        return dynamics_folder(whole)
    raise InputError(f"{Path(run)} has no trained ensemble. Name a finished run of `dynamics` or a model-based method.")


def load_dynamics(run: RunPath, using: Using = ()) -> Dynamics:
    """The model of a `dynamics` run, or of a model-based method's run."""
    return kinds.load(dynamics_folder(run), parts_for(run, using))


def check_reusable(dynamics: Dynamics, data: Dataset) -> None:
    """Refuse a model unless it has learned this dataset's columns and reward."""
    dynamics.check_fits(data.schema)
    dynamics.check_rewards(data)


def policy_runs(run: RunPath) -> list[Path]:
    """The folders that hold a run's policies: its own, or one for each method that `auto` has trained."""
    if not _is_auto(run):
        return [Path(run)]
    folders = [Path(run) / name for name in RunFolder(Path(run)).record_as(AutoRecord).candidates if name in METHODS]
    return [folder for folder in folders if (folder / POLICY_FILE).is_file()] or [Path(run)]


def _is_auto(run: RunPath) -> bool:
    return (folder := RunFolder(Path(run))).started and folder.record.method == "auto"


def _policy_file(run: RunPath) -> tuple[dict[str, torch.Tensor], PolicyFile]:
    if not (path := Path(run) / POLICY_FILE).is_file():
        raise InputError(f"{Path(run)} has no policy. Name a folder that `leadline train` wrote with --out.")
    weights, description = load_tensors(path)
    return weights, from_json(PolicyFile, description)


def load_policies(run: RunPath, using: Using = ()) -> Loaded:
    """All of a run's policies."""
    (weights, about), using = _policy_file(run), parts_for(run, using)
    method = stored_method(about.method, about.settings, using)
    saved = Saved(
        Population(method, [Member(member.seed, member.swept) for member in about.members]),
        about.schema,
        about.scaling,
        about.runtime,
        dynamics=cache(lambda: load_dynamics(run, using)),
        known=partial(known_outcomes, about.reward_function, about.terminal_function, about.env, using),
    )
    with torch.random.fork_rng(devices=[]):
        actor = method.restore(saved)
    actor.run_on(about.runtime)
    for name, tensor in actor.state_dict(keep_vars=True).items():
        if (stored := weights.get(f"actor.{name}")) is None or stored.shape[1:] != tensor.shape[1:]:
            raise InputError(f"{about.method} has changed since {Path(run)} was trained: its {name} does not fit.")
        tensor.data = stored
    support = Support(**{name.split(".")[1]: tensor for name, tensor in weights.items() if name.startswith("support.")})
    encoder = Encoder.load(Path(run)) if about.schema.cameras else None
    return Loaded(Policies(actor, about.schema, about.scaling, support, encoder), about, saved)


def load_policy(run: RunPath, member: int | None = None, using: Using = ()) -> Policy:
    """A run's final policy: that of `member`, or else the pick of `auto`, or the first that did not diverge."""
    path, member = member_of(run, member)
    return load_policies(path, parts_for(run, using)).policy(member)


def member_of(run: RunPath, member: int | None) -> tuple[Path, int]:
    """The folder that holds that policy, and its place there."""
    if _is_auto(run):
        if not (folder := RunFolder(Path(run))).finished:
            raise InputError(f"{folder.path} has not picked a policy yet. Continue it with `leadline resume`.")
        summary = folder.read("summary.json")
        methods = [each["method"] for each in summary["members"]]
        if (member := summary["selected"] if member is None else member) is None:
            raise InputError(
                f"{folder.path} found nothing credibly better than the logs, so keep what is running. To use one of "
                f"its candidates anyway, name a member from 0 to {len(methods) - 1}."
            )
        _check_member(run, member, len(methods))
        position = member - methods.index(methods[member])
        return folder.path / methods[member], position
    members = _policy_file(run)[1].members
    if member is None:
        member = next((index for index, each in enumerate(members) if not each.diverged), None)
        if member is None:
            raise InputError(f"Every member of {Path(run)} diverged. To load a last good state anyway, name a member.")
    _check_member(run, member, len(members))
    return Path(run), member


def _check_member(run: RunPath, member: int, members: int) -> None:
    if not 0 <= member < members:
        raise InputError(f"{Path(run)} has members 0 to {members - 1}, not {member}.")
