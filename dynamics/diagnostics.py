"""What held-out rows say about an ensemble: its calibration, the worth of its uncertainty, and how far it rolls out."""

import warnings
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its parts are slow to import, and load on first use.

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.trained import COVERAGE, Dynamics, stretch_for
from leadline.dynamics.uncertainty import MEASURES, Prediction
from leadline.dynamics.world import World

LEVELS = np.linspace(0.05, 0.95, 19)
FOLDS, MOST_STEPS, MOST_STARTS, PARTICLES = 5, 50, 100, 40


class Horizon(NamedTuple):
    """Errors after 1, 2, ... steps of replaying logged actions, in units of each observation's spread."""

    model: Array
    no_change: Array


class Fan(NamedTuple):
    real: Array
    """Shaped (step, observation)."""
    imagined: Array
    """Shaped (step, particle, observation)."""


def rank_correlation(first: Array, second: Array) -> float:
    """Spearman's; 0 if either side never varies."""
    with warnings.catch_warnings(action="ignore"):
        return float(np.nan_to_num(scipy.stats.spearmanr(first, second).statistic))


def auroc(lower: Array, higher: Array) -> float:
    """The chance that a draw from `higher` is above one from `lower`."""
    ranks = scipy.stats.rankdata(np.r_[higher, lower])[: len(higher)]
    return float(np.nan_to_num((ranks.mean() - (len(higher) + 1) / 2) / len(lower), nan=0.5))


class Diagnosis:
    """`held_out` lists rows in order. At most `most` of them are checked one step ahead."""

    def __init__(self, dynamics: Dynamics, data: Dataset, held_out: Array, most: int) -> None:
        self.dynamics, self.data, self.current = dynamics, data, len(data.schema.observations)
        self.held_out = held_out[data.next_known[held_out]]
        self.rows = rows = evenly(self.held_out if len(self.held_out) else held_out, most)
        self.varies = dynamics.spread > 0
        self.names = np.array([*data.schema.observations, "reward"])[self.varies].tolist()
        self.observations = data.observations[rows]
        self.prediction = prediction = dynamics.on_logs(data, rows)

        change = (data.following(rows) - self.observations)[:, : self.current]
        mean, std = (values[0].double().numpy() for values in prediction.mixture())
        error = dynamics.outputs.apply(np.c_[change, data.rewards[rows]]) - mean
        self.deviations = error / std
        """Each error in its own predicted standard deviations, before recalibration."""
        self.errors = np.sqrt(np.mean((error * dynamics.units(True).numpy()) ** 2, 1))

    @cached_property
    def recalibrated(self) -> Array:
        """The deviations after recalibration. So that this is no foregone result, each part is fitted on the others."""
        parts = np.array_split(np.arange(len(self.rows)), FOLDS)
        return np.concatenate([self.deviations[p] / stretch_for(np.delete(self.deviations, p, 0)) for p in parts])

    def coverage(self, deviations: Array, levels: Array) -> Array:
        """The share of outcomes within each central interval, shaped (level, varying outcome)."""
        widths = scipy.special.ndtri((1 + levels) / 2)
        return np.asarray((np.abs(deviations[:, self.varies]) <= widths[:, None, None]).mean(1))

    @cached_property
    def logged(self) -> dict[str, Array]:
        """Each measure at the logged actions, as a multiple of its held-out mean."""
        return self._measures(self.prediction)

    @cached_property
    def random(self) -> dict[str, Array]:
        """The same at uniformly random actions."""
        schema, rng, rows = self.data.schema, np.random.default_rng(0), len(self.rows)
        if schema.discrete:
            actions = schema.encode(rng.choice(schema.choices, rows))
        else:
            actions = rng.uniform(schema.low, schema.high, (rows, len(schema.low)))
        return self._measures(self.dynamics.on_logs(self.data, self.rows, actions))

    def _measures(self, prediction: Prediction) -> dict[str, Array]:
        return {name: self.dynamics.relative(prediction, name) for name in MEASURES}

    @cached_property
    def stretches(self) -> Array:
        """Rows of held-out steps that follow one another, shaped (stretch, step)."""
        rows = self.held_out if len(self.held_out) else self.rows
        run = np.cumsum(np.r_[0, (np.diff(rows) > 1) | self.data.ends[rows[:-1]]])
        left = np.cumsum(np.bincount(run))[run] - np.arange(len(rows))
        steps = min(MOST_STEPS, int(np.quantile(left, 0.8)))
        return np.asarray(evenly(rows[left >= steps], MOST_STARTS)[:, None] + np.arange(steps))

    def _replay(self, rows: Array, rng: np.random.Generator | None) -> Array:
        """Where the logged actions lead in the model, shaped (step, stretch, observation)."""
        world, seen = World(self.dynamics, self.data), [self.data.observations[rows[:, 0]]]
        elites = None if rng is None else np.arange(len(rows)) % self.dynamics.elites
        states = world.start(rows[:, 0], rng, elites)
        for column in rows.T:
            step = world.step(states, self.data.actions[column], rng, elites)
            states, seen = step.states, [*seen, step.next_observations]
        return np.stack(seen)[..., : self.current]

    def _real(self, rows: Array) -> Array:
        states = [self.data.observations[rows[:, 0]], *(self.data.following(column) for column in rows.T)]
        return np.stack(states)[..., : self.current]

    @cached_property
    def horizon(self) -> Horizon:
        real, spread = self._real(self.stretches), self.dynamics.inputs.scale[: self.current]
        gain = Affine(spread, spread).gain

        def error(guess: Array) -> Array:
            return np.asarray(np.median(np.sqrt(np.mean(((guess - real) * gain) ** 2, -1)), 1)[1:])

        return Horizon(error(self._replay(self.stretches, None)), error(real[:1]))

    @cached_property
    def fan(self) -> Fan:
        rows = self.stretches[[len(self.stretches) // 2]]
        return Fan(self._real(rows)[:, 0], self._replay(rows.repeat(PARTICLES, 0), np.random.default_rng(0)))

    @cached_property
    def summary(self) -> dict[str, Any]:
        before, after = (self.coverage(each, np.array([COVERAGE]))[0] for each in (self.deviations, self.recalibrated))
        beaten = np.flatnonzero(~(self.horizon.model < self.horizon.no_change))
        return {
            "rows": len(self.rows),
            "coverage_before": dict(zip(self.names, before.tolist(), strict=True)),
            "coverage": dict(zip(self.names, after.tolist(), strict=True)),
            "rank_correlation": {name: rank_correlation(each, self.errors) for name, each in self.logged.items()},
            "auroc": {name: auroc(each, self.random[name]) for name, each in self.logged.items()},
            "error_by_step": self.horizon.model.tolist(),
            "steps_checked": len(self.horizon.model),
            "steps_better_than_no_change": int(beaten[0]) if len(beaten) else len(self.horizon.model),
        }
