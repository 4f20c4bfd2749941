"""Summaries over seeds and episodes, with bootstrap intervals."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from leadline.data.schema import Array

CONFIDENCE = 0.9


class Interval(NamedTuple):
    value: float
    low: float
    high: float

    def unbounded(self) -> "Interval":
        return Interval(self.value, -np.inf, np.inf)


def difference(first: Interval, second: Interval) -> Interval:
    """Their errors add as independent ones do."""
    gap = first.value - second.value
    below = np.hypot(first.value - first.low, second.high - second.value)
    return Interval(gap, float(gap - below), float(gap + np.hypot(first.high - first.value, second.value - second.low)))


def interquartile_mean(values: Array, axis: int = -1) -> Array:
    """The mean of the middle half (Agarwal et al. 2021, arXiv 2108.13264)."""
    return np.asarray(scipy.stats.trim_mean(values, 0.25, axis))


def bootstrapped(values: ArrayLike, statistic: Callable[..., Array] = np.mean) -> Interval:
    """A percentile interval. One value says nothing of its spread, so its interval has no bounds."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Interval(float(values[0]), -np.inf, np.inf)
    with warnings.catch_warnings(action="ignore"):
        found = scipy.stats.bootstrap(
            (values,), statistic, n_resamples=2000, confidence_level=CONFIDENCE, method="percentile", rng=0
        )
    return Interval(float(statistic(values)), *map(float, found.confidence_interval))


def around(value: float, error: float, freedom: float) -> Interval:
    """Student's interval, from a standard error and its degrees of freedom."""
    reach = error * scipy.stats.t.ppf((1 + CONFIDENCE) / 2, freedom) if freedom > 0.99 else np.inf
    return Interval(float(value), float(value - reach), float(value + reach))


def effective_size(weights: Array) -> float:
    """How many equally weighted samples these weights are worth (Kish 1965)."""
    return float(weights.sum() ** 2 / np.square(weights).sum()) if weights.any() else 0.0


def from_influences(value: float, influences: Array, size: float) -> Interval:
    """For an estimate whose error is, to first order, the sum of each episode's influence on it."""
    return around(value, np.sqrt(np.square(influences).sum() * size / max(size - 1, 1e-9)), size - 1)


def weighted_mean(values: Array, weights: Array) -> Interval:
    shares = weights / weights.sum()
    return from_influences(shares @ values, shares * (values - shares @ values), effective_size(weights))
