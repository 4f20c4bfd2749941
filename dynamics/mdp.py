"""The learned MDP: one batched step of the ensemble, on a policy's scale."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.data.scaling import Affine, Scaling
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.gaussian.network import Convert, Prediction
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


def ran_away(observations: Tensor, starts: Tensor) -> Tensor:
    """A model far from its data can run away. This says which scaled rows have, before they can overflow."""
    return ~(observations - starts).abs().amax(-1).lt(1e4 * (1 + starts.abs().amax(-1)))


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
        self.to_outputs = Convert(scaling.outcomes(self.current), ensemble.outputs)
        self.to_history = Convert(inputs[schema.carried], scaling.observations[self.current :])
        self.to_user = Convert(scaling.observations[: self.current], Affine.identity(self.current))

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Prediction, Tensor]:
        """Each member's prediction and logit of an ending. The population shares one ensemble, or each has its own."""
        inputs, ensembles = self.to_network(torch.cat([observations, actions], -1)), len(self.network.highest)
        outputs = self.network(rearrange(inputs, "(own p) b f -> own 1 (p b) f", own=ensembles))
        mean, variance, ending = (
            rearrange(output, "own e (p b) ... -> (own p) e b ...", b=inputs.shape[1]) for output in outputs
        )
        return Prediction(mean, variance.sqrt()), ending

    def uncertainty(self, prediction: Prediction, measure: Measure | None = None) -> Tensor:
        return MEASURES[measure or self.measure](prediction.scaled(self.units))

    def sample(self, prediction: Prediction, noise: Noise, elite: Tensor | None = None) -> Tensor:
        """An outcome for each row, on the networks' scale, from the given elite or a random one."""
        _, _, rows, outcomes = prediction.mean.shape
        if elite is None:
            elite = (noise.uniform(rows) * self.elites).long().clamp(max=self.elites - 1)
        picks = elite[:, None, :, None].expand(-1, -1, -1, outcomes)
        mean, std = (values.gather(1, picks)[:, 0] for values in (prediction.mean, prediction.std))
        return mean + std * noise.normal(rows, outcomes)

    def forward(self, observations: Tensor, actions: Tensor, noise: Noise | None) -> Step:
        """Without noise, the outcome is the elites' mean."""
        prediction, ending = self.predict(observations, actions)
        outcome = prediction.mean[:, : self.elites].mean(1) if noise is None else self.sample(prediction, noise)
        return self.step(observations, actions, outcome, self.ending(ending), self.uncertainty(prediction))

    def ending(self, logits: Tensor) -> Tensor:
        """The elites' mean probability that the episode ends."""
        return torch.sigmoid(logits[:, : self.elites]).mean(1)

    def following(self, observations: Tensor, actions: Tensor, outcome: Tensor) -> Tensor:
        """The state to which an outcome on the networks' scale leads."""
        now = observations[..., : self.current]
        following: Tensor = now + self.from_network(outcome)[..., :-1]
        if not self.history:
            return following
        past = torch.cat([now, actions, observations[..., self.current :]], -1)
        return torch.cat([following, self.to_history(past[..., : observations.shape[-1] - self.current])], -1)

    def step(self, observations: Tensor, actions: Tensor, outcome: Tensor, ending: Tensor, uncertainty: Tensor) -> Step:
        """The transition that such an outcome stands for."""
        next_observations, rewards = self.following(observations, actions, outcome), self.from_network(outcome)[..., -1]
        if self.rule is not None:
            terminals = self.rule(self.to_user(next_observations[..., : self.current])).float()
        else:
            terminals = ending * float(self.episodes_end)
        zeros = torch.zeros_like(rewards)
        return Step(
            *(observations, actions, next_observations, actions, rewards, terminals),
            next_known=zeros + 1,
            real=zeros,
            penalties=zeros,
            floors=zeros + NO_FLOOR,
            uncertainty=uncertainty,
            halted=zeros,
        )
