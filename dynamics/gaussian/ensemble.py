"""A trained ensemble: its members, best first, with the scales and reference figures needed to use it anywhere."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.inputs import checked_actions, checked_rows
from leadline.data.scaling import Affine
from leadline.data.schema import Array, Schema
from leadline.dynamics.gaussian.network import GaussianNetwork, Prediction
from leadline.dynamics.uncertainty import MEASURES, Measure
from leadline.engine.storage import load_tensors, save_tensors
from leadline.errors import InputError, unknown

FILE = "ensemble.safetensors"
QUANTILES = np.linspace(0, 1, 1001)
# The spread is calibrated so that intervals of this many standard deviations hold this share of outcomes.
DEVIATIONS, COVERAGE = 1.6449, 0.9
# By default a step is unknown if it is this many times as uncertain as this quantile of held-out rows.
THRESHOLD, QUANTILE = 1.5, 0.99
_BLOCK_ROWS = 1024
_STRETCH = "held_out/stretch"


class Forecast(NamedTuple):
    """The elites' mean prediction, in the user's units."""

    next_observations: Array
    rewards: Array
    uncertainty: Array
    """As a multiple of its mean on held-out data."""
    terminal_probabilities: Array
    std: Array
    """The standard deviation of each observation's prediction, then of the reward's, calibrated on held-out rows."""


@dataclass
class Ensemble:
    """It can be read in two ways.

    *Standardised*, the elites speak, and each outcome counts in units of its own spread in the data. Otherwise all
    members speak, in the user's raw units, as in the MOPO and MOReL papers.
    """

    schema: Schema
    weights: dict[str, Tensor]
    width: int
    depth: int
    elites: int
    inputs: Affine
    """The scale of what the networks take: features, then the action."""
    outputs: Affine
    """The scale of what they give."""
    spread: Array
    """Each outcome's standard deviation in the data; 0 for those that never vary."""
    episodes_end: bool
    """Whether the data had a terminal row to learn from."""
    held_out: dict[str, Tensor] = field(default_factory=dict)
    """The `QUANTILES` of each measure on held-out rows, read in each way, and the factors of `recalibrate`."""

    def network(self, standardised: bool) -> GaussianNetwork:
        members = self.elites if standardised else self.weights["highest"].shape[1]
        with torch.random.fork_rng(devices=[]):
            network = GaussianNetwork(self.schema, self.width, self.depth, members)
        network.load_state_dict({name: weight[:, :members] for name, weight in self.weights.items()})
        return network.requires_grad_(False)

    def units(self, standardised: bool) -> Tensor:
        """What to multiply the networks' outputs by before measuring uncertainty."""
        per_unit = Affine(self.spread, self.spread).gain if standardised else self.spread > 0
        return torch.tensor(self.outputs.scale * per_unit).float()

    def reference(self, measure: Measure, standardised: bool) -> Tensor:
        """The `QUANTILES` of a measure on held-out rows."""
        return self.held_out[_key(measure, standardised)].clamp(min=1e-12)

    def relative(self, prediction: Prediction, measure: Measure) -> Array:
        """The elites' uncertainty about each row, as a multiple of its held-out mean."""
        return (
            MEASURES[measure](prediction.scaled(self.units(True)))[0] / self.reference(measure, True).mean()
        ).numpy()

    def calibrate(self, observations: Array, actions: Array) -> None:
        """Record how uncertain the ensemble is on these held-out rows, whose actions are encoded."""
        for standardised in (True, False):
            prediction = self.run(observations, actions, standardised)[0].scaled(self.units(standardised))
            for name, measure in MEASURES.items():
                quantiles = np.quantile(measure(prediction)[0].numpy(), QUANTILES)
                self.held_out[_key(name, standardised)] = torch.tensor(quantiles).float()

    def recalibrate(self, errors: Array) -> None:
        """Stretch each outcome's spread to fit these held-out errors, given in its own standard deviations."""
        self.held_out[_STRETCH] = torch.from_numpy(stretch_for(errors))

    @property
    def stretch(self) -> Array:
        return np.asarray(self.held_out.get(_STRETCH, 1.0))

    def threshold(self, measure: Measure) -> float:
        """Beyond which a step is unknown by default, as a multiple of the held-out mean."""
        reference = self.reference(measure, True)
        return float(THRESHOLD * reference.quantile(QUANTILE) / reference.mean())

    def run(self, observations: Array, actions: Array, standardised: bool = True) -> tuple[Prediction, Tensor]:
        """Each member's prediction on the networks' scale, and its probability of an ending."""
        network, inputs = self.network(standardised), self.inputs.apply(np.hstack([observations, actions]))
        blocks = [network(block[None, None]) for block in torch.from_numpy(inputs).split(_BLOCK_ROWS)]
        mean, variance, ending = (torch.cat(parts, 2) for parts in zip(*blocks, strict=True))
        return Prediction(mean, variance.sqrt()), torch.sigmoid(ending) * self.episodes_end

    def predict(self, observations: ArrayLike, actions: ArrayLike, measure: Measure = "total") -> Forecast:
        """What follows each observation and action, given as one row or as many."""
        if measure not in MEASURES:
            raise unknown("measure", measure, MEASURES)
        observations = checked_rows("observations", observations, len(self.schema.features))
        rows = np.atleast_2d(observations)
        actions = checked_actions(actions, self.schema, len(rows))
        prediction, ending = self.run(rows, actions)

        mean, std = (values[0].numpy() for values in prediction.mixture())
        outcomes = self.outputs.invert(mean)
        current = rows[:, : len(self.schema.observations)] + outcomes[:, :-1]
        forecast = Forecast(
            next_observations=np.hstack([current, np.hstack([rows, actions])[:, self.schema.carried]]),
            rewards=outcomes[:, -1],
            uncertainty=self.relative(prediction, measure),
            terminal_probabilities=ending[0].mean(0).numpy(),
            std=std * self.outputs.scale * self.stretch,
        )
        return forecast if observations.ndim == 2 else Forecast(*(values[0] for values in forecast))

    def check_fits(self, schema: Schema) -> None:
        """Refuse a dataset whose columns are not the ones that this ensemble learned."""
        own = self.schema
        sizes = [(len(each.features), len(each.encoded_actions)) for each in (own, schema)]
        if sizes[0] != sizes[1]:
            raise InputError(
                "The ensemble was trained on {} observations and {} actions, but the dataset has {} and {}. "
                "Train one on this data with `leadline dynamics`.".format(*sizes[0], *sizes[1])
            )
        columns = [(each.features, each.encoded_actions, each.context) for each in (own, schema)]
        for learned, given in zip(*columns, strict=True):
            if learned != given:
                raise InputError(
                    f"The ensemble was trained on the columns {list(learned)}, but the dataset has {list(given)}. "
                    "Give the same columns in the same order, or train a new ensemble."
                )

    def check_rewards(self, data: Dataset) -> None:
        """Refuse a dataset with another reward, such as a relabelled one: rollouts would pay the old reward."""
        rows = evenly(np.arange(len(data)), 2000)
        forecast = self.predict(data.observations[rows], data.actions[rows])
        error, expected = np.abs(forecast.rewards - data.rewards[rows]).mean(), forecast.std[:, -1].mean()
        rewards, states = Affine.of(data.rewards[:, None]), data.observation_scale
        same_states = np.array_equal(states.shift, self.inputs.shift[: len(states.shift)])
        allowed = max(3 * expected, 0.3 * rewards.scale[0], 1e-6 * abs(rewards.shift[0]))
        if error > allowed or (same_states and not np.isclose(rewards.scale[0], self.spread[-1], atol=0)):
            raise InputError(
                "The ensemble does not predict this dataset's rewards, so it was trained on other data or another "
                "--reward. Leave out --dynamics to train one that does."
            )

    def save(self, folder: Path) -> None:
        description = {name: getattr(self, name) for name in ("width", "depth", "elites", "episodes_end")}
        description |= {"schema": asdict(self.schema), "spread": self.spread.tolist()}
        description |= {"inputs": self.inputs.to_json(), "outputs": self.outputs.to_json()}
        save_tensors(folder / FILE, self.weights | self.held_out, description)

    @classmethod
    def load(cls, folder: Path) -> Self:
        tensors, description = load_tensors(folder / FILE)
        description |= {name: Affine.from_json(description[name]) for name in ("inputs", "outputs")}
        description |= {"schema": Schema.from_json(description["schema"]), "spread": np.array(description["spread"])}
        held_out = {name: tensors.pop(name) for name in list(tensors) if name.startswith("held_out/")}
        return cls(weights=tensors, held_out=held_out, **description)


def stretch_for(errors: Array) -> Array:
    """The factor on each column's standard deviation that gives its intervals their stated coverage."""
    if not len(errors):
        return np.ones(errors.shape[1])
    return np.asarray(np.quantile(np.abs(errors), COVERAGE, axis=0) / DEVIATIONS).clip(min=1e-3)


def _key(measure: Measure, standardised: bool) -> str:
    return f"held_out/{'standardised' if standardised else 'raw'}/{measure}"
