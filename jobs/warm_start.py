"""Start a method's networks from those of an earlier run."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import torch
from torch import Tensor

from leadline.data.scaling import Scaling
from leadline.engine.checkpoints import checkpoints
from leadline.engine.population import Member
from leadline.engine.run_folder import RunFolder
from leadline.engine.storage import DamagedFileError, load_tensors, save_tensors
from leadline.engine.trainer import Trainer
from leadline.engine.typed import from_json, to_json
from leadline.jobs.loading import POLICY_FILE, PolicyFile
from leadline.jobs.methods import stored_method
from leadline.parts import Using
from leadline.policies.base import PolicyLearner
from leadline.policies.feedback import FeedbackActor
from leadline.policies.method import Method, Setup

# The settings that say what a network's weights mean.
SHAPES = ("width", "depth", "critics", "heads", "layer_norm", "differences", "standardise")
# These describe a run and its data, and not what it has learned.
NOT_LEARNED = ("step", "narrowness")
_ACTOR = "learner.policy."


@dataclass(frozen=True)
class WarmStart:
    """Another method's run lends only its actor, unless the two have one learner, as `sac`, `mopo` and `morel` do."""

    about: PolicyFile
    tensors: dict[str, Tensor]
    """Named as a checkpoint names them."""
    using: Using = ()

    @classmethod
    def of(cls, run: Path, using: Using) -> Self:
        """The critics are in a run's checkpoint alone, which it may no longer have."""
        weights, description = load_tensors(run / POLICY_FILE)
        actor = {name: each for name, each in weights.items() if name.startswith("actor.")}
        tensors = {_ACTOR + name.removeprefix("actor."): each for name, each in actor.items()}
        for path in checkpoints(run):
            with suppress(DamagedFileError):
                saved = load_tensors(path)[0]
                tensors = {name: each for name, each in saved.items() if name.startswith(("learner.", "adam."))}
                break
        return cls(from_json(PolicyFile, description), tensors, using)

    def only(self, member: int) -> Self:
        """Even if that member diverged: then it is as it last was sound."""
        about = replace(self.about, members=[replace(self.about.members[member], diverged=False)])
        return replace(self, about=about, tensors={k: _of_members(each, [member]) for k, each in self.tensors.items()})

    def save(self, path: Path) -> None:
        save_tensors(path, self.tensors, to_json(self.about))

    @classmethod
    def kept(cls, folder: RunFolder, method: Method, using: Using) -> Self | None:
        """The copy that a new run has made for this method, if there was anything to copy."""
        if not (path := copy_of(init_folder(folder), method)).is_file():
            return None
        tensors, description = load_tensors(path)
        return cls(from_json(PolicyFile, description), tensors, using)

    @cached_property
    def method(self) -> Method:
        return stored_method(self.about.method, self.about.settings, self.using)

    @property
    def shapes(self) -> dict[str, Any]:
        return {name: value for name, value in self.method.values().items() if name in SHAPES}

    def likeness(self, method: Method) -> tuple[bool, bool]:
        """Whether the two share their learner, and their name."""
        schema = self.about.schema
        return method.learner_for(schema) is self.method.learner_for(schema), method.name == self.method.name

    def suits(self, method: Method) -> bool:
        """A control law that is solved or searched in the model gains nothing from an earlier one."""
        if method.learner_for(self.about.schema) is None or all(each.diverged for each in self.about.members):
            return False
        if method.config.standardise != self.method.config.standardise:
            return False
        actor, earlier = self._learner(method).policy, self._learner(self.method).policy
        fits = self._fitting({_ACTOR + name: each for name, each in actor.state_dict().items()})
        return fits and type(actor) is type(earlier) and not isinstance(actor, FeedbackActor)

    def lends_critics(self, method: Method) -> bool:
        """Whether it has all that the method learns, and not only its actor."""
        return self.likeness(method)[0] and self._fitting(self._learned(method))

    def scaling(self, method: Method, own: Scaling) -> Scaling:
        """The earlier one, as far as weights depend on it. Actions still span the new bounds."""
        earlier = self.about.scaling
        rewards = own.rewards.kept_as(earlier.rewards) if self.lends_critics(method) else own.rewards
        return Scaling(own.observations.kept_as(earlier.observations), own.actions, rewards)

    def applied(self, setup: Setup) -> Setup:
        return replace(setup, kept_scaling=self.scaling(setup.method, setup.scaling), started=self.load)

    def load(self, setup: Setup, trainer: Trainer, optimiser: bool = False) -> None:
        """Give each member the weights of its nearest earlier one, and with `optimiser` its moments too."""
        live, names = trainer.training_step.state_dict(), list(self._learned(setup.method))
        if not self.lends_critics(setup.method):
            names = [name for name in names if name.startswith(_ACTOR)]
        elif optimiser:
            names += [name for name in live if name.startswith("adam.") and name in self.tensors]
        picks = [self.nearest(member) for member in setup.population.members]
        for name in names:
            live[name].copy_(_of_members(self.tensors[name], picks[: len(live[name])]))

    def nearest(self, member: Member) -> int:
        """The one with the same swept settings and the same seed, as far as there is one. Else they take turns."""
        sound = {index: each for index, each in enumerate(self.about.members) if not each.diverged}
        alike = [index for index, each in sound.items() if each.swept == member.settings] or list(sound)
        return next((index for index in alike if sound[index].seed == member.seed), alike[member.seed % len(alike)])

    def _learner(self, method: Method) -> PolicyLearner[Any]:
        with torch.random.fork_rng(devices=[]):
            return method.new_learner(self.about.schema, self.about.scaling)

    def _learned(self, method: Method) -> dict[str, Tensor]:
        state = self._learner(method).state_dict()
        return {f"learner.{name}": tensor for name, tensor in state.items() if name not in NOT_LEARNED}

    def _fitting(self, live: dict[str, Tensor]) -> bool:
        return all(name in self.tensors and self.tensors[name].shape[1:] == live[name].shape[1:] for name in live)


def _of_members(tensor: Tensor, members: list[int]) -> Tensor:
    """A tensor that all members share has one entry."""
    return tensor[[member % len(tensor) for member in members]]


def init_folder(folder: RunFolder) -> Path:
    """Where a run keeps what it started from. Its parts share that."""
    here = folder.path.resolve()
    for run in [here, *here.parents[:2]]:
        if (run / "init").is_dir():
            return run / "init"
    raise DamagedFileError(f"{folder.path} has lost its folder init, which holds what it started from.")


def copy_of(init: Path, method: Method) -> Path:
    return init / f"policy-{quote(method.name, safe='')}.safetensors"
