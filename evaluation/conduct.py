"""Limits broken and moves made, by the logs and by a policy, as a summary gives them."""

from typing import Any

import numpy as np

from leadline.data.schema import Array
from leadline.evaluation.logs import Episodes
from leadline.evaluation.playing import Conduct, Played
from leadline.evaluation.statistics import Interval, weighted_mean
from leadline.evaluation.verdict import as_json

# Limits are broken in rare bursts. A rate's interval leaves room for this many more episodes as bad as the logs'
# worst, and for this many broken steps at least.
UNSEEN_EPISODES, UNSEEN_STEPS = 2, 20


class LoggedConduct:
    """What the logs did besides earning rewards, and a policy's figures in the same form."""

    def __init__(self, episodes: Episodes) -> None:
        self.schema, figures = episodes.data.schema, Conduct(episodes.data).of_logs(episodes.data, episodes.rows).T
        means, limits = [episodes.totals(each) / episodes.lengths for each in figures], len(self.schema.limits)
        self.unseen = [
            max(UNSEEN_EPISODES * x.max() / len(x), UNSEEN_STEPS / len(episodes.rows)) for x in means[:limits]
        ]
        self.logs = self.describe([weighted_mean(x, episodes.weights) for x in means], figures[limits:].max(1))

    def describe(self, means: list[Interval], largest: Array) -> dict[str, list[dict[str, Any]]]:
        limits = []
        for text, rate, unseen in zip(self.schema.limits, means, self.unseen, strict=False):
            high = rate.value + np.hypot(rate.high - rate.value, unseen)
            limits.append({"limit": text} | as_json(Interval(*np.clip([rate.value, rate.low, high], 0, 1))))
        moves = zip(self.schema.actions, means[len(limits) :], largest.tolist(), strict=False)
        return {"limits": limits, "moves": [{"action": a, "mean": mean.value, "largest": x} for a, mean, x in moves]}

    def of(self, found: Played) -> dict[str, list[dict[str, Any]]]:
        described = self.describe([each.own for each in found.conduct], found.largest_moves)
        for limit, rate in zip(described["limits"], found.conduct, strict=False):
            limit["less_safe"] = rate.gap.low > 0
        return described
