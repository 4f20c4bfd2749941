"""A method is a learner, its source of rows and its pessimism, with all of their defaults."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch

from leadline.data.coverage import narrowness
from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics.model import Binding, Known, Model
from leadline.dynamics.pessimism import Pessimism, RewardRange, Stakes, StepMap
from leadline.dynamics.trained import Dynamics
from leadline.engine.config import Config, preset_settings
from leadline.engine.device_rows import DeviceRows
from leadline.engine.options import Preset
from leadline.engine.population import Population
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows, Source
from leadline.engine.spaces import Space
from leadline.engine.trainer import Trainer
from leadline.errors import InputError
from leadline.parts import name_of
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.networks import Actor
from leadline.policies.policy import Policy


@dataclass(frozen=True)
class Rows(Config):
    """Where a method's batches come from. As it stands, they are logged rows."""

    @property
    def model_based(self) -> bool:
        """Whether training on them needs a model."""
        return False

    def held(self, config: Any) -> int:
        """How many rows it keeps for each member, given the learner's settings."""
        return 0

    def settled(self, runtime: Runtime) -> Self:
        """With any settings that depend on the device filled in."""
        return self

    def build(self, setup: "Setup", learner: PolicyLearner[Any]) -> Source:
        return setup.logged


@dataclass(frozen=True)
class Method(Config):
    """Its settings are those of its parts, side by side. `dataclasses.replace` swaps a part."""

    name: str
    config: PolicyConfig
    """The learner's settings."""
    learner: type[PolicyLearner[Any]] | None = None
    discrete_learner: type[PolicyLearner[Any]] | None = None
    """For continuous actions and for discrete ones. It needs only one."""
    source: Rows = field(default_factory=Rows)
    pessimism: Pessimism | None = None
    paper: Mapping[str, Any] = field(default_factory=dict)
    """What `--preset paper` changes, beyond the `PAPER` of its config."""
    in_plant: Callable[[Dataset], Mapping[str, Any]] | None = None
    """The defaults that change where its model is a plant's."""
    needs: type[Dynamics] = Dynamics
    """The kind of model that it works with."""
    compiles: bool = True
    """Whether its update is short enough to compile or capture. If not, it runs eagerly on the CPU."""
    history: int = 0
    """The fewest past rows that its policy must see."""

    def __post_init__(self) -> None:
        names = [name for part in self.parts().values() for name in part.hints()]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two parts of {self.name} have a setting called {twice[0]}. Rename one.")
        if self.source.model_based and self.pessimism is None:
            raise InputError(f"{self.name} trains in a model, so it needs a pessimism. `Pessimism()` is none at all.")

    def parts(self) -> dict[str, Config]:
        parts = {"config": self.config, "source": self.source, "pessimism": self.pessimism}
        return {role: part for role, part in parts.items() if part is not None}

    def hints(self) -> dict[str, Any]:
        return {name: hint for part in self.parts().values() for name, hint in part.hints().items()}

    def values(self) -> dict[str, Any]:
        """As a run records them: a measure of the user's own goes by its name."""
        values = {name: value for part in self.parts().values() for name, value in part.values().items()}
        return {name: name_of(value) if callable(value) else value for name, value in values.items()}

    def changed(self, settings: Mapping[str, Any]) -> Self:
        self.check_names(settings)
        parts: dict[str, Any] = {
            role: part.changed({name: value for name, value in settings.items() if name in part.hints()})
            for role, part in self.parts().items()
        }
        return replace(self, **parts)

    def with_preset(self, preset: Preset) -> Self:
        return self.changed(preset_settings(preset, {**self.config.PAPER, **self.paper}))

    @property
    def model_based(self) -> bool:
        return self.source.model_based

    @property
    def discount(self) -> float:
        """A method with no critic has none of its own, and its returns are logged with the usual one."""
        return float(getattr(self.config, "discount", 0.99))

    def learner_for(self, schema: Schema) -> type[PolicyLearner[Any]] | None:
        return self.discrete_learner if schema.discrete else self.learner

    def ignored_on(self, schema: Schema) -> set[str]:
        """The settings that have no effect, given the others and the type of action."""
        learner = self.learner_for(schema)
        unused = self.pessimism.hints() if self.pessimism and not self.model_based else ()
        return set(learner.ignores if learner else ()).union(unused, *(p.ignored() for p in self.parts().values()))

    def new_learner(self, schema: Schema, scaling: Scaling) -> PolicyLearner[Any]:
        """One member's."""
        learner = self.learner_for(schema)
        assert learner is not None
        return learner(self.config, Space.of(schema))

    def bind(self, dynamics: Dynamics, scaling: Scaling, known: Known, data: Dataset | None) -> Model:
        assert self.pessimism is not None
        return dynamics.bind(Binding(scaling, data, self.pessimism.uncertainty, known, self.config.standardise))

    def step_map(self, dynamics: Dynamics, rewards: RewardRange) -> StepMap:
        """One member's pessimism."""
        assert self.pessimism is not None
        held_out = dynamics.reference(self.pessimism.uncertainty, self.config.standardise)
        return StepMap(self.pessimism, Stakes(rewards, held_out, self.discount, self.config.standardise))

    def trainer(self, setup: "Setup") -> Trainer:
        population, runtime = setup.population, setup.runtime
        learner = population.build(lambda member: member.new_learner(setup.schema, setup.scaling)).to(runtime.device)
        learner.narrowness.fill_(narrowness(setup.data, setup.scaling.actions))
        if not setup.computes_reward:  # One that is computed may pay more than the logs ever earned.
            for best_value, member in zip(learner.best_value, population.configs, strict=True):
                best_value.fill_(setup.rewards.best_value(member.discount))
        if setup.dynamics is not None:
            learner.attach(setup.model, setup.pessimism)
        learner.prepare(setup)
        return Trainer(learner, self.source.build(setup, learner), population.seeds, self.config.steps, runtime)

    def restore(self, saved: "Saved") -> Actor:
        """An actor that the saved weights fit."""
        return self.new_learner(saved.schema, saved.scaling).deployed()

    def present(self, policy: Policy, saved: "Saved") -> Policy:
        """One member's policy as `load_policy` gives it."""
        return policy


@dataclass(frozen=True)
class Setup:
    """All that a method is trained from."""

    population: Population[Method]
    data: Dataset
    schema: Schema
    """The data's, with the action bounds that the policy is to keep within."""
    runtime: Runtime
    dynamics: Dynamics | None = None
    known: Known = field(default_factory=Known)
    known_to_end: bool = False
    """Whether episodes can end, even if none did in the logs."""
    kept_scaling: Scaling | None = None
    """That of an earlier run, from which this one starts."""
    started: Callable[["Setup", Trainer], None] | None = None
    """Puts that run's weights into the trainer."""

    @property
    def method(self) -> Method:
        return self.population.config

    def trainer(self) -> Trainer:
        trainer = self.method.trainer(self)
        if self.started is not None:
            self.started(self, trainer)
        return trainer

    @cached_property
    def scaling(self) -> Scaling:
        return self.kept_scaling or self.method.config.scaling(self.data, self.schema)

    @property
    def computes_reward(self) -> bool:
        return self.known.reward is not None or (self.dynamics is not None and "reward" in self.dynamics.formulas)

    @cached_property
    def rewards(self) -> RewardRange:
        return RewardRange.of(self.scaling.rewards.apply(self.data.rewards), self.data.terminals, self.known_to_end)

    @cached_property
    def logged(self) -> LoggedRows:
        config, device = self.method.config, self.runtime.device
        rows = torch.from_numpy(config.rows(self.data)).to(device)
        return LoggedRows(DeviceRows(self.data, self.scaling, device), rows, config.batch_size)

    @cached_property
    def model(self) -> Model:
        assert self.dynamics is not None
        return self.method.bind(self.dynamics, self.scaling, self.known, self.data).to(self.runtime.device)

    @cached_property
    def pessimism(self) -> StepMap:
        dynamics = self.dynamics
        assert dynamics is not None
        return self.population.build(lambda member: member.step_map(dynamics, self.rewards)).to(self.runtime.device)


@dataclass(frozen=True)
class Saved:
    """All that a method is restored from. Few need their model to act, so it is opened only when asked for."""

    population: Population[Method]
    schema: Schema
    scaling: Scaling
    runtime: Runtime
    dynamics: Callable[[], Dynamics]
    known: Callable[[], Known]
