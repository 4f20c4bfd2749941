"""A method as it learns online: it acts, and after each round of steps takes them in and is updated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.pieces import joined
from leadline.data.schema import Array, Schema
from leadline.dynamics.model import Known
from leadline.dynamics.trained import Dynamics
from leadline.engine.device_rows import DeviceRows
from leadline.engine.population import Member, Population
from leadline.engine.record import Online
from leadline.engine.runtime import Runtime
from leadline.engine.sources import GrowingRows, LatestRows, LoggedRows
from leadline.engine.spaces import Space
from leadline.engine.trainer import BLOCK, Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import as_dataset
from leadline.jobs.online.experience import Experience
from leadline.jobs.warm_start import WarmStart
from leadline.planners.segments import Segments
from leadline.policies.base import PolicyLearner
from leadline.policies.method import Method, Rows, Setup
from leadline.policies.policy import Policies, Policy
from leadline.policies.support import Support

# With no logs, this much random play comes first. It also fixes the scaling.
RANDOM_STEPS = 1_000
# A deterministic policy explores with this noise, as a share of half the range, or this chance of any choice.
NOISE, RANDOM_CHOICE = 0.1, 0.05
# These follow from the data and the model, and so are not carried over when those change.
_REBUILT = ("learner.narrowness", "learner.model.", "learner.pessimism.", "rollouts.states", "rollouts.steps_left")


def on_policy(method: Method) -> bool:
    """Whether it learns from the latest steps alone."""
    return isinstance(method.source, Segments)


def updates_by(played: int, plan: Online, method: Method) -> int:
    """How many updates are due after this many steps."""
    if on_policy(method):
        return (played - plan.random) // plan.every
    return int(plan.updates * played) // BLOCK * BLOCK


@dataclass(frozen=True)
class OnlineSetup(Setup):
    rows: LoggedRows | None = None

    @cached_property
    def logged(self) -> LoggedRows:
        assert self.rows is not None
        return self.rows


@dataclass
class Agent:
    """All but its trainer's state follows from its experience and `absorbed`, so `begin` can also take it up again."""

    method: Method
    seed: int
    plan: Online
    runtime: Runtime
    schema: Schema
    experience: Experience
    """Its first `plan.before` rows are an earlier run's."""
    logs: Dataset | None = None
    start: WarmStart | None = None
    model_for: Callable[[Dataset, int], Dynamics] | None = None
    """Gives the model of all the data, once this many steps have been played."""
    known: Known = field(default_factory=Known)
    known_to_end: bool = False
    absorbed: Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.int64))
    """The steps played when it last learned."""
    begun: bool = False
    metrics: dict[str, Tensor] = field(default_factory=dict)
    """Of its latest updates."""

    @property
    def played(self) -> int:
        return len(self.experience) - self.plan.before

    def notice(self, env: Env) -> None:
        """Learn, if a round of steps is over."""
        played, absorbed, plan = self.played, int(self.absorbed), self.plan
        if not self.begun and played >= plan.random:
            self.absorbed.fill_(played)
            self.begin(env)
        elif self.begun and (played - absorbed >= plan.every or (played == plan.steps and not on_policy(self.method))):
            self._absorb(absorbed, played)
            self.absorbed.fill_(played)
        else:
            return
        if updates := updates_by(played, plan, self.method) - self.trainer.step:
            self.metrics = self.trainer.advance(updates)
        if not self.trainer.running:
            raise InputError(f"{self.method.name} went non-finite in this environment. Try another --seed.")
        self.publish()

    def begin(self, env: Env) -> None:
        """Build the learner on the rounds absorbed so far."""
        self.like = self.logs or as_dataset(env, self.experience.rows(RANDOM_STEPS), RANDOM_STEPS)
        """The dataset whose columns and meaning its experience shares."""
        scaling = self.method.config.scaling(self.like, self.schema)
        self.scaling = self.start.scaling(self.method, scaling) if self.start else scaling
        absorbed, plan = int(self.absorbed), self.plan
        self._build(absorbed if self.model_for else plan.random)
        if self.start is not None:
            self.start.load(self.setup, self.trainer, optimiser=True)
        if not self.model_for and not on_policy(self.method):
            for first in range(plan.random, absorbed, plan.every):
                self._absorb(first, min(first + plan.every, absorbed))
        self.begun = True

    def publish(self) -> None:
        """Act from now on as the learner now would."""
        self.policy: Policy = self.policies()[0]

    def policies(self) -> Policies:
        assert isinstance(self.trainer.learner, PolicyLearner)
        return Policies(self.trainer.learner.deployed(), self.schema, self.scaling, self.support)

    def explore(self, features: Array, rng: np.random.Generator) -> tuple[Array, float]:
        policy, schema = self.policy, self.schema
        if policy.actor.stochastic:
            action, log_prob = policy.sample(features, rng)
            return action, float(log_prob)
        action = policy.act(features)
        if schema.discrete:
            return (rng.choice(schema.choices) if rng.random() < RANDOM_CHOICE else action), np.nan
        action = np.clip(rng.normal(action, NOISE * self.scaling.actions.scale), schema.low, schema.high)
        if policy.actuators.needed:
            asked, seen = (torch.tensor(values)[None, None] for values in (action, features))
            action = policy.actuators(asked, seen)[0, 0].numpy()
        return action, np.nan

    def data(self, played: int) -> Dataset:
        """The logs, and all that was seen by then."""
        parts = [self.logs] if self.logs else []
        if rows := self.plan.before + played:
            parts.append(self.experience.dataset(0, rows, self.like))
        return joined(parts) if len(parts) > 1 else parts[0]

    def _build(self, played: int) -> None:
        method, data, device = self.method, self.data(played), self.runtime.device
        method = method.changed({"steps": max(1, updates_by(self.plan.steps, self.plan, method))})
        width, size = Transitions.width(Space.of(self.schema)), method.config.batch_size
        self.rows: GrowingRows | LatestRows
        if on_policy(method):
            method, self.rows = replace(method, source=Rows()), LatestRows(size, device)
        else:
            self.rows = GrowingRows(len(data) + self.plan.steps - played, width, size, device)
            self._add(data, len(self.logs or ()))
        model = self.model_for(data, played) if self.model_for else None
        population = Population(method, [Member(self.seed, {})])
        about = data, self.schema, self.runtime, model, self.known, self.known_to_end, self.scaling
        self.setup = OnlineSetup(population, *about, rows=self.rows)
        self.trainer: Trainer = self.setup.trainer()
        self.support = Support.of(data.observations)

    def _absorb(self, first: int, last: int) -> None:
        if self.model_for is not None:
            carried = self.trainer.state()
            self._build(last)
            for name, tensor in self.trainer.state().items():
                if not name.startswith(_REBUILT):
                    tensor.copy_(carried[name])
        else:
            self._add(self.experience.dataset(self.plan.before + first, self.plan.before + last, self.like))

    def _add(self, data: Dataset, logged: int = 0) -> None:
        """New rows are drawn more often than the first `logged`, so that by the end they make up half of a batch."""
        device, usable = self.runtime.device, self.method.config.rows(data)
        packed = DeviceRows(data, self.scaling, device)(torch.arange(len(data), device=device))
        if isinstance(self.rows, LatestRows):
            assert data.action_log_probs is not None
            extras = torch.tensor(np.c_[data.action_log_probs + self.scaling.actions.log_volume, ~data.ends])
            self.rows.rows = torch.cat([packed, extras.to(packed)], -1)
            return
        weight = max(1, round(len(self.logs or ()) / (self.plan.before + self.plan.steps)))
        self.rows.add(packed, torch.from_numpy(usable.repeat(np.where(usable < logged, 1, weight))).to(device))
