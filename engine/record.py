"""What a run is to do. It is stored as config.json, and holds all that starting or resuming the run needs."""

import re
from dataclasses import dataclass, field
from typing import Any

from leadline.data.recorded import DataRecord
from leadline.data.schema import Schema
from leadline.engine.population import Member
from leadline.engine.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Record:
    method: str
    data: DataRecord
    env: str | None = None
    """Where returns are measured."""
    model_based: bool = False
    within: int = 0
    """How many folders further up the run is of which this one is a part."""
    init: str | None = None
    """The run that it started from. What it needs of that is copied to the folder `init`, here or further up."""


@dataclass(frozen=True, kw_only=True)
class DynamicsRecord(Record):
    method: str = "dynamics"
    model: str
    """Its kind."""
    settings: dict[str, Any]
    seed: int
    runtime: Runtime

    def __post_init__(self) -> None:
        _check(self.runtime.device, self.seed)


@dataclass(frozen=True, kw_only=True)
class Online:
    """The schedule of a run that learns in its environment."""

    steps: int
    every: int
    """Steps between rounds of learning."""
    updates: float = 1.0
    """For each step."""
    random: int = 0
    """The first steps, which are played at random."""
    before: int = 0
    """Steps that earlier online runs have handed down."""
    workers: int = 0
    checks: int = 0

    def __post_init__(self) -> None:
        if min(self.every, self.updates, self.steps - self.random) <= 0 or min(vars(self).values()) < 0:
            raise ValueError("its online schedule cannot be followed")


@dataclass(frozen=True, kw_only=True)
class PolicyRecord(Record):
    preset: str = "default"
    settings: dict[str, Any]
    members: list[Member]
    share: int | None = None
    """Members that train together, if not all."""
    schema: Schema
    runtime: Runtime
    ensemble: DynamicsRecord | None = None
    """The model that this run trains first."""
    ensemble_from: str | None = None
    """The run whose model it has copied instead."""
    reward_function: str | None = None
    terminal_function: str | None = None
    """The names of the user's functions for imagined steps."""
    episodes: int = 10
    outside_knowledge: list[str] = field(default_factory=list)
    reference_scores: tuple[float, float] | None = None
    own_reference: bool = False
    relabelled: bool = False
    online: Online | None = None
    """With this, `data` is the logs that the run goes on from, which may have no rows."""

    def __post_init__(self) -> None:
        _check(self.runtime.device, *(member.seed for member in self.members))
        if not self.members or self.episodes < 1 or (self.share or 1) < 1:
            raise ValueError("it needs members, and episodes and a share of 1 or more")

    @property
    def stock_env(self) -> str | None:
        """The environment, unless the data gives it arguments or has cameras, so that its known rules may not hold."""
        return None if self.schema.cameras or (self.env == self.data.env and self.data.env_arguments) else self.env


@dataclass(frozen=True)
class Candidate:
    settings: dict[str, Any]
    sweep: dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class AutoRecord(Record):
    method: str = "auto"
    candidates: dict[str, Candidate]
    """By method."""
    minutes: float
    horizon: int | None
    steps: int | None
    seed: int
    device: str

    def __post_init__(self) -> None:
        _check(self.device, self.seed)
        if not self.candidates or not self.minutes > 0:
            raise ValueError("it needs candidates, and minutes above 0")


def _check(device: str, *seeds: int) -> None:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise ValueError(f"device cannot be {device!r}")
    if min(seeds, default=0) < 0:
        raise ValueError("a seed cannot be negative")


def record_type(method: object) -> type[Record]:
    return {"dynamics": DynamicsRecord, "auto": AutoRecord}.get(str(method), PolicyRecord)
