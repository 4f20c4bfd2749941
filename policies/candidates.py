"""What BCQ and BEAR share: a model of the logged actions, and acting by the best of several candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from leadline.engine.config import Fraction, Size
from leadline.engine.layers import StackedMLP
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import ActorCriticConfig
from leadline.policies.discrete import best
from leadline.policies.losses import gaussian_kl
from leadline.policies.networks import Actor, Critics, repeated


@dataclass(frozen=True)
class CandidateConfig(ActorCriticConfig):
    samples: Size = 4
    """Candidate actions for each row in training."""
    candidates: Size = 100
    """Candidate actions when acting."""
    lowest_share: Fraction = 0.75
    """The lowest critic's share of the target; the highest has the rest."""
    vae_width: Size = 256
    """Units in the hidden layers of the model of logged actions."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **ActorCriticConfig.PAPER, "samples": 10, "vae_width": 750, "width": 400, "batch_size": 100,
        "actor_rate": 1e-3, "critic_rate": 1e-3,
    }  # fmt: skip


class ActionVAE(nn.Module):
    """A variational autoencoder of actions, given the observation."""

    def __init__(self, space: Space, width: int) -> None:
        super().__init__()
        self.latent = 2 * space.actions
        self.encoder = StackedMLP(
            [space.observations + space.actions, width, width, 2 * self.latent], exact_output=False
        )
        self.decoder = StackedMLP([space.observations + self.latent, width, width, space.actions], exact_output=False)

    def decode(self, observations: Tensor, latents: Tensor) -> Tensor:
        """Actions before their tanh, from latents shaped (population, batch, sample, feature)."""
        inputs = torch.cat([repeated(observations, latents.shape[2]), latents.flatten(1, 2)], -1)
        return torch.unflatten(self.decoder(inputs.unsqueeze(1)).squeeze(1), 1, latents.shape[1:3])

    def typical(self, observations: Tensor, standard: Tensor) -> Tensor:
        """Likely actions before their tanh: the normal draws are clipped."""
        return self.decode(observations, standard.clamp(-0.5, 0.5))

    def loss(self, batch: Transitions, noise: Noise) -> Tensor:
        inputs = torch.cat([batch.observations, batch.actions], -1).unsqueeze(1)
        mean, log_std = self.encoder(inputs).squeeze(1).chunk(2, -1)
        log_std, zero = log_std.clamp(-4, 15), torch.zeros_like(mean)
        latents = mean + log_std.exp() * noise.normal(*mean.shape[1:])
        rebuilt = torch.tanh(self.decode(batch.observations, latents.unsqueeze(2)).squeeze(2))
        return (rebuilt - batch.actions).square().mean(-1) + 0.5 * gaussian_kl(mean, log_std, zero, zero).mean(-1)


class BestCandidate(Actor):
    """Acts by the first critic's favourite among its proposals. Their draws are fixed, so it is repeatable."""

    draws: Tensor

    def __init__(self, config: CandidateConfig, space: Space, draw_size: int) -> None:
        super().__init__()
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.register_buffer("draws", torch.randn(1, 1, config.candidates, draw_size))

    def propose(self, observations: Tensor, standard: Tensor) -> Tensor:
        """Actions shaped (population, batch, sample, feature), from normal draws shaped likewise."""
        raise NotImplementedError

    def forward(self, observations: Tensor) -> Tensor:
        actions = self.propose(observations, self.draws.expand(-1, observations.shape[1], -1, -1))
        return (best(self.critics.of_many(observations, actions)[:, 0])[..., None] * actions).sum(2)
