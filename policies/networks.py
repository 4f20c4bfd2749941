"""Actors and critics. They see scaled observations, and continuous actions in [-1, 1]."""

import math
from collections.abc import Callable

import torch
from einops import repeat
from torch import Tensor, nn
from torch.nn import functional

from leadline.engine.layers import StackedMLP
from leadline.engine.noise import Noise
from leadline.engine.runtime import Runtime
from leadline.engine.spaces import Space
from leadline.errors import InputError

# From one step's observations, and optionally which rows still need an action, to the actions.
Episode = Callable[[Tensor, Tensor | None], Tensor]


class Actor(nn.Module):
    """Maps observations (population, batch, feature) to actions. Calling it gives the action to deploy."""

    stochastic = False
    plans = False
    """Whether each action takes a search, which is far slower than a network."""

    def run_on(self, runtime: Runtime) -> None:
        """Says where an actor that plans is to search."""

    def episode(self) -> Episode:
        """For consecutive steps, between which an actor may remember something."""
        return lambda observations, live: self(observations)

    def sample(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """A random action and its log-probability."""
        raise InputError("This policy is deterministic, so it has no distribution to sample. Use `act`.")

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        raise InputError("This policy is deterministic, so its actions have no probabilities.")


class DeterministicActor(Actor):
    def __init__(self, space: Space, hidden: list[int]) -> None:
        super().__init__()
        self.network = StackedMLP([space.observations, *hidden, space.actions], exact_output=False)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.network(observations.unsqueeze(1)).squeeze(1))


class GaussianActor(Actor):
    """A Gaussian squashed by tanh."""

    stochastic = True

    def __init__(self, space: Space, hidden: list[int]) -> None:
        super().__init__()
        self.actions = space.actions
        self.network: nn.Module = StackedMLP([space.observations, *hidden, 2 * space.actions], exact_output=False)

    def gaussian(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation before the tanh."""
        mean, log_std = self.network(observations.unsqueeze(1)).squeeze(1).chunk(2, -1)
        return mean, log_std.clamp(-5, 2)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.gaussian(observations)[0])

    def sample(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        raw, log_probs = self.unsquashed(observations, noise.normal(observations.shape[1], 1, self.actions))
        return torch.tanh(raw.squeeze(2)), log_probs.squeeze(2)

    def unsquashed(self, observations: Tensor, standard: Tensor) -> tuple[Tensor, Tensor]:
        """Samples before the tanh, and their log-probabilities after it, from (population, batch, sample, feature)."""
        mean, log_std = (values.unsqueeze(2) for values in self.gaussian(observations))
        raw = mean + log_std.exp() * standard
        return raw, _squashed_log_density(raw, standard, log_std)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.gaussian(observations)
        raw = torch.atanh(actions.clamp(-0.999, 0.999))
        return _squashed_log_density(raw, (raw - mean) / log_std.exp(), log_std)


def _squashed_log_density(raw: Tensor, standard: Tensor, log_std: Tensor) -> Tensor:
    log_slope_of_tanh = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return _log_density(standard, log_std) - log_slope_of_tanh.sum(-1)


def _log_density(standard: Tensor, log_std: Tensor) -> Tensor:
    return (-standard.square() / 2 - log_std - math.log(2 * math.pi) / 2).sum(-1)


class PlainGaussianActor(DeterministicActor):
    """A Gaussian around a bounded mean, with a spread that ignores the state. It suits logged actions at the bounds."""

    stochastic = True

    def __init__(self, space: Space, hidden: list[int]) -> None:
        super().__init__(space, hidden)
        self.log_std = nn.Parameter(torch.full((1, 1, space.actions), -1.0))

    def sample(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Draws beyond the bounds are clipped to them, and keep the density that they were drawn with."""
        mean, log_std = self(observations), self.log_std.clamp(-5, 2)
        standard = noise.normal(*mean.shape[1:])
        return (mean + log_std.exp() * standard).clamp(-1, 1), _log_density(standard, log_std)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        log_std = self.log_std.clamp(-5, 2)
        return _log_density((actions - self(observations)) / log_std.exp(), log_std)


class Critics(nn.Module):
    """An ensemble of action values, shaped (population, ensemble, batch)."""

    def __init__(self, space: Space, hidden: list[int], copies: int, normalise: bool) -> None:
        super().__init__()
        sizes = [space.observations + space.actions, *hidden, 1]
        self.network: nn.Module = StackedMLP(sizes, copies, normalise=normalise)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.network(torch.cat([observations, actions], -1).unsqueeze(1))
        return values.squeeze(-1)

    def of_many(self, observations: Tensor, actions: Tensor) -> Tensor:
        """For actions shaped (population, batch, sample, feature): (population, ensemble, batch, sample)."""
        values = self(repeated(observations, actions.shape[2]), actions.flatten(1, 2))
        return torch.unflatten(values, -1, actions.shape[1:3])


def repeated(rows: Tensor, times: int) -> Tensor:
    """Each row of a batch, this many times running."""
    return repeat(rows, "population batch feature -> population (batch times) feature", times=times)


class Multiplier(nn.Module):
    """A learned positive number per member, such as SAC's temperature."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.full((1, 1), math.log(initial)))

    def forward(self) -> Tensor:
        return self.log.exp()
