"""The one step through a learned model, which training, planning, judging and `predict` all share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine, Scaling
from leadline.dynamics.formulas import StepFormula
from leadline.dynamics.uncertainty import Measure, Prediction, measure_of
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions

if TYPE_CHECKING:
    from leadline.dynamics.trained import Dynamics

NO_FLOOR = -1e30
# From observations, actions and next observations, each shaped (row, column) in the user's units, to a value per row.
Function = Callable[[Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Step(Transitions):
    """An imagined transition. Pessimism maps one of these to another."""

    uncertainty: Tensor
    halted: Tensor
    """The chance that pessimism halts it."""
    cut: Tensor
    """1 where the model cannot go on after this step. As with a time limit, that is no ending."""


@dataclass(frozen=True)
class Known:
    """The outcomes that are computed, not learned."""

    reward: Function | None = None
    ending: Function | None = None


@dataclass(frozen=True)
class Binding:
    """What a trained model is to be used for."""

    scaling: Scaling
    """Of the observations, actions and rewards that it takes and gives."""
    data: Dataset | None = None
    """The logs from which rollouts start. A planner that is acting has none."""
    measure: str | Measure = "total"
    known: Known = Known()
    standardised: bool = True
    """See `Dynamics`."""
    calibrated: bool = False
    """Draw outcomes with the spread that held-out rows showed."""
    replayed: bool = True
    """A model that can gives a rollout the very disturbances that were logged there, and not fresh ones."""


class Advance(NamedTuple):
    state: Tensor
    rewards: Tensor
    cut: Tensor


class Convert(nn.Module):
    """Re-expresses values from one scale in another, without passing through the user's units in float32."""

    gain: Tensor
    offset: Tensor

    def __init__(self, source: Affine, target: Affine) -> None:
        super().__init__()
        for name, values in (("gain", source.scale), ("offset", source.shift - target.shift)):
            self.register_buffer(name, torch.tensor(values * target.gain).float().view(1, 1, -1), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return values * self.gain + self.offset


class Model(nn.Module):
    """A trained model on a device. A kind of model defines `predict`, and may override the rest.

    A state is one tensor shaped (population, batch, `width`). By default it is just what the policy sees. It may carry
    more, such as a longer history, a member or a place in the logs. Every parameter and buffer leads with an axis of
    one, and the methods are plain tensor code, as a learner's `update` is.
    """

    units: Tensor
    stretch: Tensor
    choices: Tensor

    def __init__(self, dynamics: "Dynamics", binding: Binding) -> None:
        super().__init__()
        schema, scaling = dynamics.schema, binding.scaling
        inputs, self.current = scaling.observations.joined(scaling.actions), len(schema.observations)
        self.width = self.features = len(schema.features)
        self.elites, self.episodes_end = dynamics.elites, dynamics.episodes_end
        self.measure, self.known, self.discrete = measure_of(binding.measure), binding.known, schema.discrete
        self.register_buffer("units", dynamics.units(binding.standardised).view(1, 1, 1, -1))
        for name, values in (("stretch", dynamics.stretch if binding.calibrated else 1), ("choices", schema.choices)):
            self.register_buffer(name, torch.tensor(values).float().reshape(1, 1, -1), persistent=False)
        held = dynamics.scaling
        self.formulas = nn.ModuleDict(
            {k: StepFormula(text, schema, scaling, held) for k, text in dynamics.formulas.items()}
        )
        self.worst_reward = dynamics.worst_reward
        self.to_inputs = Convert(inputs, dynamics.inputs)
        self.from_outputs = Convert(dynamics.outputs, scaling.outcomes(self.current))
        self.to_history = Convert(inputs[schema.carried], scaling.observations[self.current :])
        self.to_user = Convert(scaling.observations[: self.current], Affine.identity(self.current))
        self.to_user_actions = Convert(scaling.actions, Affine.identity(len(scaling.actions.shift)))
        self.from_user_rewards = Convert(Affine.identity(1), scaling.rewards)

    def start(
        self, observations: Tensor, numbers: Tensor | None, noise: Noise | None, members: Tensor | None = None
    ) -> Tensor:
        """The states of logged rows with these numbers, or with no numbers, the best guess from observations alone."""
        return observations

    def observe(self, state: Tensor) -> Tensor:
        """What the policy sees."""
        return state[..., : self.features]

    def predict(self, state: Tensor, actions: Tensor) -> Prediction:
        """What each member expects, elites first."""
        raise NotImplementedError

    def step(
        self, state: Tensor, actions: Tensor, noise: Noise | None, members: Tensor | None = None
    ) -> tuple[Step, Tensor]:
        """The transition and the next state. With no noise, the outcome is the expected one.

        `members` says which elite plays each row, and the number after the last stands for their mean.
        """
        prediction = self.predict(state, actions)
        return self.transition(state, actions, prediction, self.sample(state, prediction, noise, members), members)

    def sample(self, state: Tensor, prediction: Prediction, noise: Noise | None, members: Tensor | None) -> Tensor:
        """An outcome for each row, on the prediction's scale. With no `members`, each row draws an elite."""
        if noise is None:
            return self.of_members(prediction.mean, members)
        _, _, rows, outcomes = prediction.mean.shape
        if members is None:
            members = (noise.uniform(rows) * self.elites).long().clamp(max=self.elites - 1)
            mean, std = (_picked(values, members) for values in (prediction.mean, prediction.std))
        else:
            mean, std = (self.of_members(values, members) for values in (prediction.mean, prediction.std))
        return mean + std * self.stretch * noise.normal(rows, outcomes)

    def advance(self, state: Tensor, actions: Tensor, outcome: Tensor) -> Advance:
        """Where an outcome leads."""
        change, rewards = self.from_outputs(outcome).split([self.current, 1], -1)
        following = torch.cat([state[..., : self.current] + change, self.history(state, actions)], -1)
        return Advance(following, rewards[..., 0], cut=torch.zeros_like(rewards[..., 0]))

    def history(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The past rows among the features that follow these."""
        now, past = observations[..., : self.current], observations[..., self.current : self.features]
        shifted: Tensor = self.to_history(torch.cat([now, actions, past], -1)[..., : past.shape[-1]])
        return shifted

    def transition(
        self, state: Tensor, actions: Tensor, prediction: Prediction, outcome: Tensor, members: Tensor | None = None
    ) -> tuple[Step, Tensor]:
        """The step that an outcome stands for. What is known replaces what was learned."""
        following, rewards, cut = self.advance(state, actions, outcome)
        seen, zeros = (self.observe(state), actions, self.observe(following)), torch.zeros_like(rewards)
        if self.known.reward is not None:
            rewards = self.from_user_rewards(self.computed(self.known.reward, *seen)[..., None])[..., 0]
        elif "reward" in self.formulas:
            exact = self.formulas["reward"](*seen).float().nan_to_num(*[self.worst_reward] * 3)
            rewards = self.from_user_rewards(exact[..., None])[..., 0]
        if self.known.ending is not None:
            terminals = self.computed(self.known.ending, *seen)
        elif "terminal" in self.formulas:
            terminals = (self.formulas["terminal"](*seen) != 0).float()
        elif self.episodes_end and prediction.ending is not None:
            terminals = self.of_members(torch.sigmoid(prediction.ending)[..., None], members)[..., 0]
        else:
            terminals = zeros
        step = Step(
            *seen,
            next_actions=actions,
            rewards=rewards,
            terminals=terminals,
            next_known=zeros + 1,
            real=zeros,
            penalties=zeros,
            floors=zeros + NO_FLOOR,
            uncertainty=self.uncertainty(prediction),
            halted=zeros,
            cut=cut,
        )
        return step, following

    def uncertainty(self, prediction: Prediction, measure: Measure | None = None) -> Tensor:
        return (measure or self.measure)(prediction.scaled(self.units))

    def computed(self, function: Function, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """A known outcome of these scaled steps. The function sees no history."""
        before, after = (self.to_user(each[..., : self.current]) for each in (observations, following))
        actions = (actions * self.choices).sum(-1, keepdim=True) if self.discrete else self.to_user_actions(actions)
        return function(*(each.flatten(0, 1) for each in (before, actions, after))).float().reshape(before.shape[:2])

    def of_members(self, values: Tensor, members: Tensor | None) -> Tensor:
        """From (population, ensemble, batch, column), each row's own member's values, or else the elites' mean."""
        elites = values[:, : self.elites]
        mean = elites.mean(1, keepdim=True)
        return mean[:, 0] if members is None else _picked(torch.cat([elites, mean], 1), members)


def _picked(values: Tensor, members: Tensor) -> Tensor:
    return values.gather(1, members[:, None, :, None].expand(-1, -1, -1, values.shape[-1]))[:, 0]


def ran_away(observations: Tensor, starts: Tensor) -> Tensor:
    """A model far from its data can run away. This says which scaled rows have, before they can overflow."""
    return ~(observations - starts).abs().amax(-1).lt(1e4 * (1 + starts.abs().amax(-1)))
