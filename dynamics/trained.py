"""A trained model as it is stored, and as users meet it. Each kind of model is a subclass."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.inputs import checked_actions, checked_rows
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array, Schema
from leadline.dynamics.fitting import MOST_CHECKED, Fitting
from leadline.dynamics.formulas import computable
from leadline.dynamics.model import Binding, Model
from leadline.dynamics.uncertainty import MEASURES, Measure, Prediction, measure_of
from leadline.engine.config import Config
from leadline.engine.runtime import Runtime
from leadline.engine.storage import save_tensors
from leadline.engine.typed import from_json, to_json
from leadline.errors import InputError, unknown
from leadline.parts import name_of

FILE = "ensemble.safetensors"
QUANTILES = np.linspace(0, 1, 1001)
# The spread is calibrated so that intervals of this many standard deviations hold this share of outcomes.
DEVIATIONS, COVERAGE = 1.6449, 0.9
# By default a step is unknown if it is this many times as uncertain as this quantile of held-out rows.
THRESHOLD, QUANTILE = 1.5, 0.99
_BLOCK_ROWS = 1024
_STRETCH, _ROWS = "held_out/stretch", "held_out/rows"


class Forecast(NamedTuple):
    """The elites' mean prediction, in the user's units."""

    next_observations: Array
    rewards: Array
    uncertainty: Array
    """As a multiple of its mean on held-out data."""
    terminal_probabilities: Array
    std: Array
    """The standard deviation of each observation's prediction, then of the reward's, calibrated on held-out rows."""


@dataclass(frozen=True)
class Check:
    """A test that a wrong model can fail."""

    name: str
    passed: bool
    finding: str


@dataclass(kw_only=True)
class Dynamics:
    """A kind of model defines `fit` and `bind`. Any fields that it adds are saved and loaded with these.

    It can be read in two ways. *Standardised*, the elites speak, and each outcome counts in units of its own spread in
    the data. Otherwise all members speak, in the user's raw units, as in the MOPO and MOReL papers.
    """

    Config: ClassVar[type[Config]] = Config
    """Its settings."""
    mappable: ClassVar[bool] = True
    """Whether observations alone say enough of a state for maps of its uncertainty to mean something."""
    replays: ClassVar[bool] = False
    """Whether it can replay the logs' own disturbances, so that a policy can be compared with them in pairs."""

    schema: Schema
    weights: dict[str, Tensor]
    elites: int
    """How many members, the first, drive rollouts."""
    inputs: Affine
    """The scale of the features, then of the encoded action."""
    outputs: Affine
    """The scale of the outcomes that it predicts: each observation's change, then the reward."""
    spread: Array
    """Each outcome's standard deviation in the data; 0 for those that never vary."""
    episodes_end: bool
    """Whether it has learned where episodes end."""
    held_out: dict[str, Tensor] = field(default_factory=dict)
    """What `calibrate` and `recalibrate` found."""
    trained_on: str = ""
    """The fingerprint of the dataset whose rows were held out."""
    formulas: dict[str, str] = field(default_factory=dict)
    """For the `reward` and the `terminal`, where they are computed and not learned."""
    worst_reward: float = 0.0
    """Stands in where the formula has no value."""
    checks: list[Check] = field(default_factory=list)
    ancestors: list[str] = field(default_factory=list)
    """The `digest` of each model that it has been continued from, oldest first."""

    @classmethod
    def ignores(cls) -> tuple[str, ...]:
        """Settings of its `Config` that it never reads, and which are therefore refused."""
        return ()

    @classmethod
    def plan(cls, config: Any, data: Dataset) -> tuple[Any, int]:
        """The settings with any that depend on the data filled in, and how many member-updates the engine will run."""
        return config, 0

    @classmethod
    def check(cls, config: Any, data: Dataset, runtime: Runtime) -> None:
        """Refuse, before a run is started, what `fit` could not do."""

    @classmethod
    def fit(cls, job: Fitting) -> tuple[Self, dict[str, Any]]:
        """The trained and calibrated model, and entries for the run's summary. Called again to resume."""
        raise NotImplementedError

    def continued(self, usual: Any, settings: Mapping[str, Any]) -> Any:
        """The `Config` with which `fit` goes on from this model, given a preset and the user's own settings."""
        raise InputError(f"A {name_of(type(self))} model cannot be trained further. Leave out --init.")

    def bind(self, binding: Binding) -> Model:
        raise NotImplementedError

    @property
    def scaling(self) -> Scaling:
        """For use with no policy: its own inputs, and rewards in the user's units."""
        features = len(self.schema.features)
        return Scaling(self.inputs[:features], self.inputs[features:], Affine.identity(1))

    @property
    def digest(self) -> str:
        """A SHA-256 hash of its weights."""
        arrays = (self.weights[name].numpy().tobytes() for name in sorted(self.weights))
        return hashlib.sha256(b"".join(arrays)).hexdigest()

    @property
    def checked_rows(self) -> Array:
        """The held-out rows on which it was calibrated."""
        return self.held_out[_ROWS].numpy() if _ROWS in self.held_out else np.empty(0, int)

    def units(self, standardised: bool) -> Tensor:
        """What to multiply a prediction by before measuring uncertainty."""
        per_unit = Affine(self.spread, self.spread).gain if standardised else self.spread > 0
        return torch.tensor(self.outputs.scale * per_unit).float()

    def reference(self, measure: str | Measure, standardised: bool) -> Tensor:
        """The `QUANTILES` of a measure on held-out rows."""
        if (key := _key(measure, standardised)) not in self.held_out:
            raise unknown("calibrated measure", name_of(measure), MEASURES)
        return self.held_out[key].clamp(min=1e-12)

    def relative(self, prediction: Prediction, measure: str | Measure) -> Array:
        """The elites' uncertainty about each row, as a multiple of its held-out mean."""
        typical = self.reference(measure, True).mean()
        return (measure_of(measure)(prediction.scaled(self.units(True)))[0] / typical).numpy()

    def threshold(self, measure: str | Measure) -> float:
        """Beyond which a step is unknown by default, as a multiple of the held-out mean."""
        reference = self.reference(measure, True)
        return float(THRESHOLD * reference.quantile(QUANTILE) / reference.mean())

    def calibrate(self, data: Dataset, rows: Array | None = None, measures: Iterable[str | Measure] = MEASURES) -> None:
        """Record each measure's quantiles on held-out rows: those given, or given before, or any of other logs."""
        if rows is not None:
            self.held_out[_ROWS], self.trained_on = torch.tensor(rows), data.fingerprint
        elif self.trained_on == data.fingerprint:
            rows = self.held_out[_ROWS].numpy()
        else:
            rows = evenly(np.arange(len(data)), MOST_CHECKED)
        for standardised in (True, False):
            prediction = self.on_logs(data, rows, standardised=standardised).scaled(self.units(standardised))
            for measure in measures:
                quantiles = np.quantile(measure_of(measure)(prediction)[0].numpy(), QUANTILES)
                if not (quantiles[0] >= 0 and 0 < quantiles[-1] < np.inf) and measure not in MEASURES:
                    raise InputError(f"{name_of(measure)} must be finite and never negative, and not always 0.")
                self.held_out[_key(measure, standardised)] = torch.tensor(quantiles).float()

    def recalibrate(self, errors: Array) -> None:
        """Stretch each outcome's spread to fit these held-out errors, given in its own standard deviations."""
        self.held_out[_STRETCH] = torch.from_numpy(stretch_for(errors))

    @property
    def stretch(self) -> Array:
        return np.asarray(self.held_out.get(_STRETCH, 1.0))

    def on_logs(
        self, data: Dataset, rows: Array, actions: Array | None = None, standardised: bool = True
    ) -> Prediction:
        """Each member's prediction in these logged states, of the logged actions or of these encoded ones."""
        actions = data.schema.encode(data.actions[rows]) if actions is None else actions
        return self.run(data.observations[rows], actions, Binding(self.scaling, data, standardised=standardised), rows)

    @torch.no_grad()
    def run(
        self, observations: Array, actions: Array, binding: Binding | None = None, numbers: Array | None = None
    ) -> Prediction:
        """Each member's prediction for these features and encoded actions, which are in the user's units."""
        if not len(actions):
            raise InputError("There are no rows to predict from.")
        model, parts = self.bind(binding or Binding(self.scaling)), []
        seen, taken = self._scaled(observations, actions)
        for first in range(0, len(actions), _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            state = model.start(seen[:, rows], None if numbers is None else torch.tensor(numbers[None, rows]), None)
            parts.append(model.predict(state, taken[:, rows]))
        return Prediction.joined(parts)

    def _scaled(self, observations: Array, actions: Array) -> tuple[Tensor, ...]:
        inputs = torch.from_numpy(self.inputs.apply(np.hstack([observations, actions])))[None]
        return inputs.tensor_split([len(self.schema.features)], -1)

    @torch.no_grad()
    def predict(self, observations: ArrayLike, actions: ArrayLike, measure: str | Measure = "total") -> Forecast:
        """What follows each observation and action, given as one row or as many.

        Where a row comes without its history, it is taken to have held, with its action, for as long as that reaches.
        """
        if self.schema.history and np.shape(observations)[-1:] == (seen := len(self.schema.observations),):
            bare = checked_rows("observations", observations, seen)
            taken = checked_actions(actions, self.schema, bare.size // seen).reshape(*bare.shape[:-1], -1)
            found = self.predict(np.concatenate([bare, *[bare, taken] * self.schema.history], -1), actions, measure)
            return found._replace(next_observations=found.next_observations[..., :seen])
        observations = checked_rows("observations", observations, len(self.schema.features))
        rows, now = np.atleast_2d(observations), slice(len(self.schema.observations))
        actions = checked_actions(actions, self.schema, len(rows))
        model, prediction = self.bind(Binding(self.scaling)), self.run(rows, actions)
        features, scaled = self._scaled(rows, actions)
        state = model.start(features, None, None)
        step, _ = model.transition(state, scaled, prediction, model.sample(state, prediction, None, None))

        # Added in float64, so that a small change to a large value is not lost.
        change = (step.next_observations - step.observations)[0, :, now].numpy() * self.inputs.scale[now]
        forecast = Forecast(
            next_observations=np.hstack([rows[:, now] + change, np.hstack([rows, actions])[:, self.schema.carried]]),
            rewards=step.rewards[0].double().numpy(),
            uncertainty=self.relative(prediction, measure),
            terminal_probabilities=step.terminals[0].numpy(),
            std=prediction.mixture()[1][0].numpy() * self.outputs.scale * self.stretch,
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
        same_states = not self.ancestors and np.array_equal(states.shift, self.inputs.shift[: len(states.shift)])
        allowed = max(3 * expected, 0.3 * rewards.scale[0], 1e-6 * abs(rewards.shift[0]))
        differs = error > allowed or (same_states and not np.isclose(rewards.scale[0], self.spread[-1], atol=0))
        if "reward" in self.formulas:
            differs = "reward" not in computable(data, self.formulas)
        if differs:
            raise InputError(
                "The ensemble does not predict this dataset's rewards, so it was trained on other data or another "
                "--reward. Leave out --dynamics to train one that does."
            )

    def save(self, folder: Path) -> None:
        description = to_json(replace(self, weights={}, held_out={})) | {"model": name_of(type(self))}
        save_tensors(folder / FILE, self.weights | self.held_out, description)

    @classmethod
    def restore(cls, tensors: dict[str, Tensor], description: dict[str, Any]) -> Self:
        held_out = {name: tensors.pop(name) for name in list(tensors) if name.startswith("held_out/")}
        bare: Self = from_json(cls, description | {"weights": {}})
        return replace(bare, weights=tensors, held_out=held_out)


def stretch_for(errors: Array) -> Array:
    """The factor on each column's standard deviation that gives its intervals their stated coverage."""
    if not len(errors):
        return np.ones(errors.shape[1])
    return np.asarray(np.quantile(np.abs(errors), COVERAGE, axis=0) / DEVIATIONS).clip(min=1e-3)


def _key(measure: str | Measure, standardised: bool) -> str:
    return f"held_out/{'standardised' if standardised else 'raw'}/{name_of(measure)}"
