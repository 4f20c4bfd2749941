"""MOBILE (Sun et al. 2023, ICML): penalise a step by how much the elites disagree about its worth.

target = r + discount * V(s') - penalty * std over elites of E[V(s')]
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from einops import rearrange, repeat
from torch import Tensor

from leadline.dynamics.model import Model, Step
from leadline.dynamics.pessimism import Pessimism, Stakes, StepMap
from leadline.engine.config import Size, Weight
from leadline.engine.learner import Update
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions
from leadline.planners.rollouts import MBPO_PAPER, Rollouts
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig


@dataclass(frozen=True)
class MOBILEConfig(SACConfig):
    penalty: Weight = 1.5
    """The multiple of the elites' spread in next value that an imagined step costs."""
    samples: Size = 1
    """Next states drawn from each elite."""


@dataclass(frozen=True)
class Floor(Pessimism):
    """Rollouts bring only the value of failing. The penalty follows the critics, so each update works it out anew."""

    def ignored(self) -> set[str]:
        return {"uncertainty"}

    def constants(self, stakes: Stakes) -> dict[str, float]:
        return {"floor": stakes.rewards.failure_value(stakes.discount)}

    def apply(self, step: Step, constants: Mapping[str, Tensor]) -> Step:
        return replace(step, floors=constants["floor"].expand_as(step.floors))


class MOBILE(SAC[MOBILEConfig]):
    def attach(self, model: Model, pessimism: StepMap) -> None:
        self.model = model

    @torch.no_grad()
    def inconsistency(self, observations: Tensor, actions: Tensor, noise: Noise) -> Tensor:
        """The elites share their random draws, so that a single sample measures them and not the noise."""
        model, rows, samples = self.model, observations.shape[1], self.config.samples
        state = model.start(observations, None, None)
        prediction = model.predict(state, actions)
        mean, std = (values[:, : model.elites, :, None] for values in (prediction.mean, prediction.std))
        outcomes = (mean + std * noise.normal(1, rows, samples, mean.shape[-1])).flatten(1, 3)

        sizes = {"e": model.elites, "s": samples}
        state, actions = (repeat(values, "p b f -> p (e b s) f", **sizes) for values in (state, actions))
        next_observations = model.observe(model.advance(state, actions, outcomes).state)
        standard = repeat(
            noise.normal(rows * samples, 1, self.space.actions), "p bs 1 f -> p (e bs) 1 f", e=model.elites
        )
        next_actions = torch.tanh(self.policy.unsquashed(next_observations, standard)[0].squeeze(2))
        values = rearrange(self.target(next_observations, next_actions).amin(1), "p (e b s) -> p e b s", **sizes)
        spread: Tensor = values.mean(3).std(1)
        return spread

    def update(self, batch: Transitions, noise: Noise) -> Update:
        penalties = (
            self.settings.penalty * (1 - batch.real) * self.inconsistency(batch.observations, batch.actions, noise)
        )
        update = super().update(replace(batch, penalties=batch.penalties + penalties), noise)
        return replace(update, metrics=update.metrics | {"policy/penalty": penalties})


mobile = Method(
    name="mobile",
    learner=MOBILE,
    config=MOBILEConfig(width=128, critic_rate=1e-3, target_rate=0.05, actor_rate=1e-3, cloning=0.25),
    source=Rollouts(horizon=50, real_share=0.5),
    pessimism=Floor(),
    paper=MBPO_PAPER | {"entropy_backup": 0, "samples": 10},
)
