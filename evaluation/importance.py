"""Importance sampling (Precup et al. 2000) and its doubly robust forms (Thomas and Brunskill 2016, arXiv 1604.00923).

Tables are shaped (episode, step), and hold 0 after an episode's end, so it keeps its last weight and earns nothing.
"""

import numpy as np
import scipy

from leadline.data.schema import Array
from leadline.evaluation.statistics import Interval, effective_size, from_influences

# A weight above e to this power has long since made an estimate meaningless; its square must not overflow.
HIGHEST = 250


class Weights:
    """`log_ratios` holds the log of the target's probability of each action over the logging policy's.

    `prior` is how much each episode counts to begin with.
    """

    def __init__(self, log_ratios: Array, discount: float = 1.0, prior: Array | None = None) -> None:
        episodes, steps = log_ratios.shape
        self.prior = np.full(episodes, 1 / episodes) if prior is None else prior / prior.sum()
        self.discounts = discount ** np.arange(steps)
        logs = np.cumsum(np.c_[np.log(self.prior), log_ratios], 1)
        self.plain = np.exp(logs.clip(max=HIGHEST))
        """Before the first step and after each: the product of the ratios so far, over the number of episodes."""
        with np.errstate(invalid="ignore", divide="ignore"):
            self.normalised = np.nan_to_num(np.exp(logs - scipy.special.logsumexp(logs, 0)))
        self.effective_size = effective_size(self.normalised[:, -1])

    def estimate(self, terms: list[tuple[slice, Array]], weighted: bool) -> Interval:
        """The sum of each term's table, times the weights in its slice of steps."""
        table, value, influences = self.normalised if weighted else self.plain, 0.0, np.zeros(len(self.prior))
        for steps, values in terms:
            parts = table[:, steps] * values
            shares = table[:, steps] if weighted else self.prior[:, None]
            value, influences = value + parts.sum(), influences + (parts - shares * parts.sum(0)).sum(1)
        return from_influences(value, influences, self.effective_size)

    def whole_episode(self, rewards: Array, weighted: bool) -> Interval:
        return self.estimate([(slice(-1, None), (rewards @ self.discounts)[:, None])], weighted)

    def per_decision(self, rewards: Array, weighted: bool) -> Interval:
        return self.estimate([(slice(1, None), self.discounts * rewards)], weighted)

    def doubly_robust(self, rewards: Array, q: Array, values: Array, weighted: bool) -> Interval:
        """`q` is of the logged actions, and `values` of the target's, by any model."""
        terms = [(slice(1, None), self.discounts * (rewards - q)), (slice(-1), self.discounts * values)]
        return self.estimate(terms, weighted)
