"""Fitted Q evaluation (Le et al. 2019, arXiv 1903.08738), by least squares on random features.

Each backup is then an exact regression, so the value of k steps is reached in k backups and no fit can stop early.
"""

from typing import NamedTuple

import numpy as np
import scipy

from leadline.data.episodes import evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.evaluation.logs import Episodes
from leadline.evaluation.statistics import Interval, around, effective_size
from leadline.evaluation.targets import TargetPolicy

MOST_ROWS, MOST_FEATURES, MOST_STARTS, MOST_PARTS = 30_000, 384, 2_000, 32
RIDGE, RUNAWAY = 1e-3, 1e12


class Fit(NamedTuple):
    interval: Interval
    effective_size: float
    """How many rows the estimate rests on."""
    converged: bool
    """Whether a half and a quarter of the features give the same estimate. If not, they cannot express the value."""
    covered: bool
    """Whether the policy keeps to features that the logs have shown. Elsewhere Q is a guess, and may look settled."""
    weights: Array
    """Those of the features in Q, for each number of steps left."""


class FittedQ:
    """What all policies' fits on these logs share."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes, self.data = episodes, (data := episodes.data)
        usable = np.flatnonzero(data.next_known | data.terminals)
        rng = np.random.default_rng(0)
        self.rows = rows = rng.choice(usable, min(len(usable), MOST_ROWS), replace=False)
        choices = len(data.schema.choices)
        low, high = np.array(data.schema.low or [0] * choices), np.array(data.schema.high or [1] * choices)
        self.scale = data.observation_scale.joined(Affine((low + high) / 2, (high - low) / 3))
        inputs, count = len(self.scale.shift), int(np.clip(len(rows) // 8, 4, MOST_FEATURES))
        self.directions = np.float32(rng.normal(size=(inputs, count)) * rng.uniform(0.3, 2, count) / np.sqrt(inputs))
        self.phases = np.float32(rng.uniform(0, 2 * np.pi, count))
        self.logged = self.features(data.observations[rows], data.actions[rows])
        self.gram = self.logged.T @ self.logged + RIDGE * np.diag(np.arange(count) > 0)
        self.rewards = data.rewards[rows].astype(float)

    def features(self, observations: Array, actions: Array) -> Array:
        """The first is a constant."""
        inputs = self.scale.apply(np.hstack([observations, self.data.schema.encode(actions)]))
        features = np.cos(inputs @ self.directions + self.phases).astype(float)
        features[:, 0] = 1
        return np.asarray(features)

    def fit(self, target: TargetPolicy, rng: np.random.Generator) -> Fit:
        data, episodes, horizon = self.data, self.episodes, self.episodes.horizon
        later, first = data.following(self.rows), data.observations[evenly(episodes.starts, MOST_STARTS)]
        following, starts = (self.features(states, target.actions(states, rng)) for states in (later, first))
        following *= episodes.discount * ~data.terminals[self.rows, None]
        sums = self.logged.T @ self.rewards, self.logged.T @ following

        def backed_up(count: int) -> tuple[Array, Array]:
            """The weights for each number of steps left, and the features' expected values at each step."""
            kept, factors = slice(count), scipy.linalg.cho_factor(self.gram[:count, :count])
            reward, step = (
                scipy.linalg.cho_solve(factors, sums[0][kept]),
                scipy.linalg.cho_solve(factors, sums[1][kept, kept]),
            )
            weights, visits, most = [np.zeros(count)], [starts[:, kept].mean(0)], RUNAWAY * np.abs(reward).max()
            for _ in range(horizon):
                weights.append((reward + step @ weights[-1]).clip(-most, most))
                visits.append((visits[-1] @ step).clip(-RUNAWAY, RUNAWAY))
            return np.array(weights), np.array(visits[:-1])

        weights, visits = backed_up(len(self.gram))
        # A row moves the estimate by its Bellman error times the policy's reliance on it, in each part of an episode.
        parts = np.array_split(np.arange(horizon), min(horizon, MOST_PARTS))
        reliance = self.logged @ scipy.linalg.solve(self.gram, np.stack([visits[part].sum(0) for part in parts], 1))
        left = horizon - np.array([part[len(part) // 2] for part in parts])
        errors = self.rewards[:, None] + following @ weights[left - 1].T - self.logged @ weights[left].T
        values, size = starts @ weights[-1], effective_size(np.abs(reliance.sum(1)))
        variance = np.square((reliance * errors).sum(1)).sum() + values.var() / len(values)
        coarser = [starts[:, :count].mean(0) @ backed_up(count)[0][-1] for count in len(self.gram) // np.array([2, 4])]
        # An estimate that has run away has a vast standard error too, so the logged returns' spread caps the tolerance.
        tolerance = min(np.sqrt(variance), 0.25 * episodes.returns.std()) + 1e-3 * np.abs(episodes.returns).mean()
        probes = np.vstack([following[:MOST_STARTS], starts])
        leverages = np.vecdot(probes, scipy.linalg.solve(self.gram, probes.T).T)
        covered = bool(np.mean(leverages > 1) < 0.01)
        converged = bool(np.abs(coarser - values.mean()).max() <= tolerance)
        return Fit(around(values.mean(), np.sqrt(variance), size - 1), size, converged, covered, weights)

    def along(self, episodes: Episodes, fit: Fit, actions: Array) -> Array:
        """Q of these actions, one for each row of these episodes, shaped (episode, step)."""
        blocks = np.array_split(np.arange(len(actions)), -(-len(actions) // MOST_ROWS))
        observations, left = self.data.observations[episodes.rows], episodes.horizon - episodes.steps
        q = [np.vecdot(self.features(observations[each], actions[each]), fit.weights[left[each]]) for each in blocks]
        return episodes.padded(np.concatenate(q))
