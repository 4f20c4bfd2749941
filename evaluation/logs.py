"""The logs as episodes of one horizon, so that every policy's return is compared over the same number of steps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages, evenly, starts_of
from leadline.data.schema import Array
from leadline.errors import InputError
from leadline.evaluation.statistics import Interval, weighted_mean
from leadline.policies.support import MARGIN

LONGEST_DEFAULT, SHORTEST_PIECE, LEAST_EPISODES = 1000, 200, 5


def default_horizon(data: Dataset) -> int:
    """The longest episode that truly ended, or the usual length of those that were cut short, if that is more.

    If no time limit shows, it is twice the longest, so that lasting longer than the logs ever did can count.
    """
    lengths, ended = data.lengths, data.terminals[data.ends]
    cut = lengths[~ended]
    if cut.max(initial=0) < lengths.max():
        return int(min(LONGEST_DEFAULT, 2 * lengths.max()))
    usual = np.quantile(cut, 0.5, weights=cut, method="inverted_cdf")
    whole = int(min(LONGEST_DEFAULT, lengths[ended].max(initial=usual)))
    # A plant that never ends has no natural horizon, so a few long runs may be cut into enough pieces for a verdict.
    shorter = [] if ended.any() else [steps for steps in (whole // 2, whole // 4) if steps >= SHORTEST_PIECE]
    return next((steps for steps in (whole, *shorter) if (lengths // steps).sum() >= LEAST_EPISODES), whole)


@dataclass(frozen=True)
class Episodes:
    """Those that ended or lasted `horizon` steps. One that was cut short sooner has no known return."""

    data: Dataset
    horizon: int
    discount: float
    starts: Array
    lengths: Array
    weights: Array
    """Long episodes are likelier to be cut short, so those that were not count for more (Kaplan and Meier 1958)."""

    @classmethod
    def of(cls, data: Dataset, horizon: int | None = None, discount: float = 1.0) -> Self:
        """Longer episodes are cut into several. Given a horizon and enough episodes, only their starts count."""
        if (horizon is not None and horizon < 1) or not 0 < discount <= 1:
            raise InputError(f"horizon must be at least 1 and discount above 0 and at most 1: {horizon}, {discount}.")
        if horizon is None or len(data.starts) < LEAST_EPISODES:
            horizon = horizon or default_horizon(data)
            starts = starts_of(data.ends | (ages(data.ends) % horizon == horizon - 1))
            lengths = np.diff(starts, append=len(data))
        else:
            starts, lengths = data.starts, data.lengths.clip(max=horizon)
        whole = (lengths == horizon) | data.terminals[starts + lengths - 1]
        if not (whole & (lengths == lengths.max())).any():
            raise InputError(
                f"The logs cannot show a return over {horizon} steps: they are cut short at {lengths.max()}."
            )
        cut = np.bincount(lengths[~whole], minlength=lengths.max() + 1)
        longer = len(lengths) - np.cumsum(np.bincount(lengths))
        uncut = np.cumprod(1 - cut / (cut + longer).clip(min=1))
        return cls(data, horizon, discount, starts[whole], lengths[whole], 1 / uncut[lengths[whole] - 1])

    def __len__(self) -> int:
        return len(self.starts)

    def thinned(self, most_steps: int) -> Self:
        """As many episodes, evenly spread, as make this many steps at the length of the longest."""
        kept = evenly(np.arange(len(self)), max(1, most_steps // self.lengths.max()))
        return type(self)(
            self.data, self.horizon, self.discount, *(x[kept] for x in (self.starts, self.lengths, self.weights))
        )

    @cached_property
    def steps(self) -> Array:
        """For each of `rows`, its place in its episode."""
        return np.asarray(
            np.arange(self.lengths.sum()) - np.repeat(np.cumsum(self.lengths) - self.lengths, self.lengths)
        )

    @cached_property
    def rows(self) -> Array:
        """The dataset's rows in these episodes."""
        return np.asarray(np.repeat(self.starts, self.lengths) + self.steps)

    def padded(self, values: Array) -> Array:
        """From one value for each of `rows` to (episode, step), with 0 after an episode's end."""
        table = np.zeros((len(self), self.lengths.max()))
        table[np.arange(table.shape[1]) < self.lengths[:, None]] = values
        return table

    def totals(self, values: Array) -> Array:
        """From one value for each of `rows` to their sum over each episode."""
        return np.add.reduceat(values, np.cumsum(self.lengths) - self.lengths, dtype=np.float64)

    @cached_property
    def _tried(self) -> Array:
        actions = self.data.actions
        return np.unique(actions) if self.data.schema.discrete else np.array([actions.min(0), actions.max(0)])

    def untried(self, actions: Array) -> Array:
        """Whether each action is a choice that was never logged, or lies well beyond the logged range."""
        if self.data.schema.discrete:
            return ~np.isin(actions, self._tried)
        slack = MARGIN * np.ptp(self._tried, axis=0) + 1e-6 * np.abs(self._tried).max(0)
        return np.asarray(((actions < self._tried[0] - slack) | (actions > self._tried[1] + slack)).any(1))

    @cached_property
    def returns(self) -> Array:
        return self.totals(self.data.rewards[self.rows] * self.discount**self.steps)

    @cached_property
    def logged(self) -> Interval:
        """The logging policy's return."""
        return weighted_mean(self.returns, self.weights)
