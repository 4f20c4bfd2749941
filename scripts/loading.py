"""Open what a run has saved."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics.ensemble import FILE, Ensemble
from leadline.engine.storage import load_tensors
from leadline.engine.table import space_of
from leadline.errors import InputError
from leadline.policies.policy import Policies, Policy
from leadline.policies.support import Support
from leadline.scripts.methods import config_class, learner_class

RunPath = str | PathLike[str]
POLICY_FILE = "policy.safetensors"


def load_dynamics(run: RunPath) -> Ensemble:
    """The ensemble of a `dynamics` run, or of a model-based method's run."""
    for folder in (Path(run), Path(run) / "dynamics"):
        if (folder / FILE).is_file():
            return Ensemble.load(folder)
    raise InputError(f"{Path(run)} has no trained ensemble. Name a finished run of `dynamics` or a model-based method.")


def load_policies(run: RunPath) -> tuple[Policies, dict[str, Any]]:
    """All of a run's policies, and the file's description of them."""
    path = Path(run) / POLICY_FILE
    if not path.is_file():
        raise InputError(f"{Path(run)} has no policy. Name a folder that `leadline train` wrote with --out.")
    weights, about = load_tensors(path)
    schema, config = Schema.from_json(about["schema"]), config_class(about["method"])(**about["settings"])
    with torch.random.fork_rng(devices=[]):
        actor = learner_class(about["method"], schema.discrete)(config, space_of(schema)).policy
    for name, tensor in actor.state_dict(keep_vars=True).items():
        tensor.data = weights[f"actor.{name}"]
    support = Support(**{name.split(".")[1]: tensor for name, tensor in weights.items() if name.startswith("support.")})
    return Policies(actor, schema, Scaling.from_json(about["scaling"]), support), about


def load_policy(run: RunPath, member: int | None = None) -> Policy:
    """A run's final policy: that of `member`, or else of the first member that did not diverge."""
    policies, about = load_policies(run)
    if member is None:
        member = next((index for index, each in enumerate(about["members"]) if not each["diverged"]), None)
        if member is None:
            raise InputError(f"Every member of {Path(run)} diverged. To load a last good state anyway, name a member.")
    if not 0 <= member < len(policies):
        raise InputError(f"{Path(run)} has members 0 to {len(policies) - 1}, not {member}.")
    return policies[member]
