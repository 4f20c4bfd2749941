"""Actors and critics. They see scaled observations, and continuous actions in [-1, 1]."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.engine.layers import StackedMLP
from leadline.engine.noise import Noise
from leadline.engine.transitions import Space
from leadline.errors import InputError


class Actor(nn.Module):
    """Maps observations (population, batch, feature) to actions. Calling it gives the action to deploy."""

    stochastic = False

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
        self.network = StackedMLP([space.observations, *hidden, 2 * space.actions], exact_output=False)

    def gaussian(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log standard deviation before the tanh."""
        mean, log_std = self.network(observations.unsqueeze(1)).squeeze(1).chunk(2, -1)
        return mean, log_std.clamp(-5, 2)

    def forward(self, observations: Tensor) -> Tensor:
        return torch.tanh(self.gaussian(observations)[0])

    def sample(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        mean, log_std = self.gaussian(observations)
        standard = noise.normal(*mean.shape[1:])
        raw = mean + log_std.exp() * standard
        return torch.tanh(raw), _squashed_log_density(raw, standard, log_std)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        mean, log_std = self.gaussian(observations)
        raw = torch.atanh(actions.clamp(-0.999, 0.999))
        return _squashed_log_density(raw, (raw - mean) / log_std.exp(), log_std)


def _squashed_log_density(raw: Tensor, standard: Tensor, log_std: Tensor) -> Tensor:
    log_slope_of_tanh = 2 * (math.log(2) - raw - functional.softplus(-2 * raw))
    return (-standard.square() / 2 - log_std - math.log(2 * math.pi) / 2 - log_slope_of_tanh).sum(-1)


class Critics(nn.Module):
    """An ensemble of action values, shaped (population, ensemble, batch)."""

    def __init__(self, space: Space, hidden: list[int], copies: int, normalise: bool) -> None:
        super().__init__()
        self.network = StackedMLP([space.observations + space.actions, *hidden, 1], copies, normalise=normalise)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        values: Tensor = self.network(torch.cat([observations, actions], -1).unsqueeze(1))
        return values.squeeze(-1)


class Multiplier(nn.Module):
    """A learned positive number per member, such as SAC's temperature."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.full((1, 1), math.log(initial)))

    def forward(self) -> Tensor:
        return self.log.exp()
