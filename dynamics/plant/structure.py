"""What least squares says of a plant's form: how far back it remembers, how late it answers, and what acts on it."""

import re
from dataclasses import dataclass

import numpy as np
import scipy

from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.plant.log import MOST_ROWS, Log

HISTORIES = (0, 1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 80)
MOST_INPUTS, MOST_CURVED = 1_500, 6
# A column holds still if it changes at fewer steps than this.
STILL = 0.1
# A goal is believed to act on the plant if it explains this share of what nothing else does.
ACTS = 0.02
# Errors under this share of a typical change are rounding.
EXACT = 1e-3


@dataclass(frozen=True)
class Structure:
    history: int
    dead_times: list[list[int]]
    """For each action and each output, the steps before it has any effect."""
    goals: list[int]
    """Columns of context that act only through the controller, and are hidden from the model."""


class Regression:
    """Each output's change on any choice of lagged columns, from one product of the logs with themselves.

    Products of the `curved` columns are always among the inputs, or a goal would get the credit for whatever a
    straight line misses.
    """

    def __init__(self, log: Log, history: int, curved: list[int]) -> None:
        rows, window = evenly(np.flatnonzero(log.usable(history)), MOST_ROWS), log.window(history)
        self.lags, self.columns, self.rows = window.lags, window.columns, len(rows)
        own = self.columns[:, None] == np.array(curved)
        newest_and_mean = np.hstack([own & (self.lags == 0)[:, None], own / own.sum(0)])
        first, second = np.triu_indices(2 * len(curved))
        if len(first) > len(rows) / 100:
            first, second = first[:0], second[:0]
        self.always = len(self.lags) + np.arange(len(first) + 1)
        self.outputs = slice(self.always[-1] + 1, None)
        self.products = np.zeros((self.always[-1] + 1 + len(log.outputs),) * 2)
        for part in np.array_split(rows, -(-len(rows) // 4096)):
            windows = log.read(part, window)
            levels = windows @ newest_and_mean
            always = levels[:, first] * levels[:, second], np.ones((len(part), 1))
            block = np.hstack([windows, *always, log.changes[part]])
            self.products += block.T @ block
        self.floor = EXACT**2 * np.diag(self.products)[self.outputs] + 1e-12

    def errors(self, order: Array) -> Array:
        """The squared error of each output with none of these inputs, the first, the first two, and so on."""
        order = np.r_[self.always, order]
        gram = self.products[np.ix_(order, order)] + 1e-9 * self.rows * np.eye(len(order))
        root, products = scipy.linalg.cholesky(gram, lower=True), self.products[order, self.outputs]
        explained = np.cumsum(scipy.linalg.solve_triangular(root, products, lower=True) ** 2, 0)
        left = np.diag(self.products)[self.outputs] - explained[len(self.always) - 1 :]
        return np.asarray(left.clip(min=0) + self.floor)

    def costs(self, order: Array, price: float) -> Array:
        """An information criterion for the same choices: each input must pay `price` in log-likelihood, doubled."""
        return np.asarray(self.rows * np.log(self.errors(order)) + price * np.arange(len(order) + 1)[:, None])


def longest_history(log: Log) -> int:
    """It must leave most rows usable, and many more rows than coefficients."""
    moving, known = len(log.window(1).lagged), log.ages[log.data.next_known]
    most = min(np.quantile(known, 0.3), min(MOST_INPUTS, len(known) / 10) / moving - 1)
    return max(history for history in HISTORIES if history <= max(most, 0))


def find_structure(log: Log, history: int | None = None) -> Structure:
    """A `history` is taken as given."""
    longest = longest_history(log) if history is None else history
    suspects = possible_goals(log)
    curved = [column for column in np.flatnonzero(log.moving > 0).tolist() if column not in suspects]
    fit = Regression(log, longest, curved[:MOST_CURVED])
    others = np.flatnonzero(~np.isin(fit.columns, suspects))
    goals = [column for column in suspects if not _acts(fit, others, column)]
    shown = np.flatnonzero(~np.isin(fit.columns, goals))
    if history is None:
        costs = fit.costs(shown, price=2).sum(1)
        history = min((h for h in HISTORIES if h <= longest), key=lambda h: costs[np.sum(fit.lags[shown] <= h)])
    shown = shown[fit.lags[shown] <= history]
    return Structure(history, [_dead_times(fit, shown, action) for action in log.actions], goals)


def named_in_reward(log: Log, columns: list[int]) -> list[int]:
    names, formula = log.data.schema.observations, log.data.formulas.get("reward", "")
    return [c for c in columns if re.search(rf"(?<![^\W_]){re.escape(names[c])}(?!\w)", formula, re.IGNORECASE)]


def possible_goals(log: Log) -> list[int]:
    """The context that the reward's formula names, that holds still and jumps, or that an output follows."""
    named = named_in_reward(log, log.context)
    return [c for c in log.context if c in named or 0 < log.moving[c] < STILL or c in log.followed]


def _acts(fit: Regression, others: Array, column: int) -> bool:
    own = np.flatnonzero(fit.columns == column)
    errors = fit.errors(np.r_[others, own])
    by_chance = (len(own) + 4 * np.sqrt(2 * len(own))) / fit.rows
    return bool((1 - errors[-1] / errors[len(others)] > ACTS + by_chance).any())


def _dead_times(fit: Regression, shown: Array, action: int) -> list[int]:
    """The action's lags join the inputs oldest first, for as long as the newer ones pay their way.

    If none does, nothing is known of when it acts.
    """
    own = shown[fit.columns[shown] == action][::-1]
    costs = fit.costs(np.r_[np.setdiff1d(shown, own), own], price=3)[-len(own) - 1 :]
    return [len(own) - int(joined) if joined else 0 for joined in costs.argmin(0)]
