"""MOBILE (Sun et al. 2023, ICML): penalise a step by how much the elites disagree about its worth."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from leadline.dynamics.mdp import LearnedMDP
from leadline.dynamics.pessimism import Penalty, RewardRange
from leadline.engine.config import Size, Weight
from leadline.engine.learner import Update
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions
from leadline.planners.mbpo import MBPOConfig
from leadline.policies.sac import SAC


@dataclass(frozen=True)
class MOBILEConfig(MBPOConfig):
    penalty: Weight = 1.5
    """The multiple of the elites' spread in next value that an imagined step costs."""
    samples: Size = 1
    """Next states drawn from each elite."""

    PAPER: ClassVar[Mapping[str, Any]] = {**MBPOConfig.PAPER, "entropy_backup": 0, "samples": 10}

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> Penalty:
        """Rollouts bring only the floor. The penalty follows the critics, so each update works it out anew."""
        return Penalty(0, rewards.failure_value(self.discount))


class MOBILE(SAC[MOBILEConfig]):
    def attach(self, mdp: LearnedMDP, pessimism: nn.Module) -> None:
        self.mdp = mdp

    @torch.no_grad()
    def inconsistency(self, observations: Tensor, actions: Tensor, noise: Noise) -> Tensor:
        """The elites share their random draws, so that a single sample measures them and not the noise."""
        mdp, rows, samples = self.mdp, observations.shape[1], self.config.samples
        prediction, _ = mdp.predict(observations, actions)
        mean, std = (values[:, : mdp.elites, :, None] for values in (prediction.mean, prediction.std))
        outcomes = (mean + std * noise.normal(1, rows, samples, mean.shape[-1])).flatten(1, 3)

        sizes = {"e": mdp.elites, "s": samples}
        observations, actions = (repeat(values, "p b f -> p (e b s) f", **sizes) for values in (observations, actions))
        next_observations = mdp.following(observations, actions, outcomes)
        standard = repeat(noise.normal(rows * samples, 1, self.space.actions), "p bs 1 f -> p (e bs) 1 f", e=mdp.elites)
        next_actions = torch.tanh(self.policy.unsquashed(next_observations, standard)[0].squeeze(2))
        values = rearrange(self.target(next_observations, next_actions).amin(1), "p (e b s) -> p e b s", **sizes)
        spread: Tensor = values.mean(3).std(1)
        return spread

    def update(self, batch: Transitions, noise: Noise) -> Update:
        penalties = (
            self.settings.penalty * (1 - batch.real) * self.inconsistency(batch.observations, batch.actions, noise)
        )
        update = super().update(replace(batch, penalties=penalties), noise)
        return replace(update, metrics=update.metrics | {"policy/penalty": penalties})
