"""The learned MDP: one batched step of the ensemble, on a policy's scale."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.data.scaling import Affine, Scaling
from leadline.dynamics.ensemble import Ensemble
from leadline.dynamics.network import Convert, Prediction
from leadline.dynamics.uncertainty import MEASURES, Measure
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions

NO_FLOOR = -1e30
TerminationRule = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Step(Transitions):
    """An imagined transition. Pessimism maps one of these to another."""

    uncertainty: Tensor
    halted: Tensor


class LearnedMDP(nn.Module):
    """Samples each row's outcome from a random elite. Episodes end by `rule` if there is one, else as learned."""

    units: Tensor

    def __init__(
        self,
        ensemble: Ensemble,
        scaling: Scaling,
        measure: Measure = "total",
        standardised: bool = True,
        rule: TerminationRule | None = None,
    ) -> None:
        super().__init__()
        schema, inputs = ensemble.schema, scaling.observations.joined(scaling.actions)
        self.measure, self.rule, self.elites, self.episodes_end = measure, rule, ensemble.elites, ensemble.episodes_end
        self.current, self.history = len(schema.observations), schema.history
        self.network = ensemble.network(standardised)
        self.register_buffer("units", ensemble.units(standardised).view(1, 1, 1, -1))
        self.to_network = Convert(inputs, ensemble.inputs)
        self.from_network = Convert(ensemble.outputs, scaling.outcomes(self.current))
        self.to_history = Convert(inputs[schema.carried], scaling.observations[self.current :])
        self.to_user = Convert(scaling.observations[: self.current], Affine.identity(self.current))

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Prediction, Tensor]:
        """Each member's prediction and logit of an ending. All of the population share one ensemble."""
        inputs = rearrange(self.to_network(torch.cat([observations, actions], -1)), "p b f -> 1 1 (p b) f")
        mean, variance, ending = (
            rearrange(output, "1 e (p b) ... -> p e b ...", p=len(observations)) for output in self.network(inputs)
        )
        return Prediction(mean, variance.sqrt()), ending

    def uncertainty(self, prediction: Prediction, measure: Measure | None = None) -> Tensor:
        return MEASURES[measure or self.measure](prediction.scaled(self.units))

    def forward(self, observations: Tensor, actions: Tensor, noise: Noise) -> Step:
        prediction, ending = self.predict(observations, actions)
        _, _, rows, outcomes = prediction.mean.shape
        elite = (noise.uniform(1, rows, 1) * self.elites).long().clamp(max=self.elites - 1)
        mean, std = (x.gather(1, elite.expand(-1, -1, -1, outcomes))[:, 0] for x in (prediction.mean, prediction.std))
        outcome = self.from_network(mean + std * noise.normal(rows, outcomes))

        now = observations[..., : self.current]
        next_observations, rewards = now + outcome[..., :-1], outcome[..., -1]
        if self.rule is not None:
            terminals = self.rule(self.to_user(next_observations)).float()
        else:
            terminals = torch.sigmoid(ending[:, : self.elites]).mean(1) * float(self.episodes_end)
        if self.history:
            past = torch.cat([now, actions, observations[..., self.current :]], -1)
            past = past[..., : observations.shape[-1] - self.current]
            next_observations = torch.cat([next_observations, self.to_history(past)], -1)

        zeros = torch.zeros_like(rewards)
        return Step(
            *(observations, actions, next_observations, actions, rewards, terminals),
            next_known=zeros + 1,
            real=zeros,
            penalties=zeros,
            floors=zeros + NO_FLOOR,
            uncertainty=self.uncertainty(prediction),
            halted=zeros,
        )
