"""A run is a population: one member for each seed and each combination of swept settings."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from leadline.engine.config import Config
from leadline.engine.noise import derive_seed
from leadline.errors import InputError

MAX_MEMBERS = 1024
ConfigT = TypeVar("ConfigT", bound=Config, covariant=True)
_Given = TypeVar("_Given", bound=Config)
ModuleT = TypeVar("ModuleT", bound=nn.Module)


@dataclass(frozen=True)
class Member:
    seed: int
    settings: dict[str, float]
    """The swept settings only."""

    @property
    def name(self) -> str:
        return ",".join([*(f"{name}={value:.12g}" for name, value in self.settings.items()), f"seed={self.seed}"])


@dataclass(frozen=True)
class Population(Generic[ConfigT]):
    config: ConfigT
    members: list[Member]

    @property
    def seeds(self) -> list[int]:
        return [member.seed for member in self.members]

    @property
    def configs(self) -> list[ConfigT]:
        return [self.config.changed(member.settings) for member in self.members]

    def build(self, make: Callable[[ConfigT], ModuleT]) -> ModuleT:
        """Make each member from its own settings and seed, as if alone, and stack them."""
        modules = []
        for config, seed in zip(self.configs, self.seeds, strict=True):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(derive_seed(seed, "weights"))
                modules.append(make(config))
        return stack(modules)


def check_seeds(seed: int, seeds: int = 1) -> None:
    if seed < 0:
        raise InputError(f"seed must be at least 0, not {seed}.")
    if not 1 <= seeds <= MAX_MEMBERS:
        raise InputError(f"A run has between 1 and {MAX_MEMBERS} members (seeds times swept values), not {seeds}.")


def plan(config: _Given, seed: int, seeds: int, sweep: Mapping[str, Sequence[float]]) -> Population[_Given]:
    """Every combination of the swept values, each with seeds `seed` to `seed + seeds - 1`."""
    sweep = {name.replace("-", "_"): values for name, values in sweep.items()}
    for name, values in sweep.items():
        if name not in config.per_member():
            raise InputError(f"{name!r} cannot be swept. These settings can: {', '.join(config.per_member())}.")
        if not len(values) or len(set(values)) < len(values):
            raise InputError(f"The sweep of {name} needs at least one value and no repeats, not {list(values)}.")
    check_seeds(seed, seeds * math.prod(map(len, sweep.values())))
    checked = [[config.changed({name: value}).values()[name] for value in values] for name, values in sweep.items()]
    grid = [dict(zip(sweep, values, strict=True)) for values in product(*checked)]
    return Population(config, [Member(int(seed) + offset, settings) for settings in grid for offset in range(seeds)])


class Settings(nn.Module):
    """A config's per-member settings, as attributes shaped (population, 1)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        for name in config.per_member():
            self.register_buffer(name, torch.tensor([[float(config.values()[name])]]), persistent=False)

    def __getattr__(self, name: str) -> Tensor:
        return super().__getattr__(name)  # type: ignore[return-value]


def tensors(module: nn.Module) -> dict[str, Tensor]:
    """All of a module's parameters and buffers. Each leads with the population axis, of size 1 if it is shared."""
    return dict(chain(module.named_parameters(), module.named_buffers()))


def stack(modules: Sequence[ModuleT]) -> ModuleT:
    """Join modules along the population axis. The first is reused for the result."""
    for part in modules[0].modules():
        own = [*part.parameters(recurse=False), *part.buffers(recurse=False)]
        is_plain = type(part).__module__.startswith("torch.") and not isinstance(part, nn.ParameterList)
        if any(is_plain or tensor.ndim < 2 or len(tensor) != 1 for tensor in own):
            raise InputError(
                f"{type(part).__name__} has tensors with no population axis. Wrap a plain module in leadline.Stacked, "
                "or give each tensor at least two axes, of which the first has size 1."
            )
    if len(modules) == 1:
        return modules[0]
    states = [tensors(module) for module in modules]
    for name, tensor in states[0].items():
        tensor.data = torch.cat([state[name].data for state in states])
    return modules[0]
