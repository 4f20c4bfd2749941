"""The estimators that need no model, and whether each can be believed."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from leadline.engine.runtime import Runtime
from leadline.evaluation.fitted_q import FittedQ
from leadline.evaluation.importance import Weights
from leadline.evaluation.logs import Episodes
from leadline.evaluation.targets import TargetPolicy
from leadline.evaluation.verdict import Estimate
from leadline.policies.behaviour import fit_behaviour
from leadline.policies.policy import Policy

MOST_STEPS, LEAST_SIZE = 100_000, 30
# Importance weights average 1, unless the policy takes actions that the logs never do.
MEAN_WEIGHT = 0.8, 1.25


class FromLogs:
    """Unless it `weighs_blurred`, it leaves out importance weights where they could have no vote."""

    def __init__(self, episodes: Episodes, weighs_blurred: bool = True) -> None:
        self.episodes, self.fitted_q = episodes.thinned(MOST_STEPS), FittedQ(episodes)
        self.weighs_blurred = weighs_blurred

    def discounted(self, episodes: Episodes) -> "FromLogs":
        """For the same episodes with another discount, keeping the logging policy if it has been fitted."""
        other = copy.copy(self)
        other.episodes, other.fitted_q = episodes.thinned(MOST_STEPS), FittedQ(episodes)
        return other

    @cached_property
    def logging_policy(self) -> Policy:
        data = self.episodes.data
        return fit_behaviour(data, replace(data.schema, max_move=()), Runtime())

    @cached_property
    def behaviour(self) -> Any:
        """The logging policy's log-probability of each action."""
        data, rows = self.episodes.data, self.episodes.rows
        if data.action_log_probs is not None:
            return data.action_log_probs[rows]
        return self.logging_policy.log_prob(data.observations[rows], data.actions[rows])

    def __call__(self, target: TargetPolicy, seed: int = 0) -> dict[str, Estimate]:
        episodes, data, rows, rng = self.episodes, self.episodes.data, self.episodes.rows, np.random.default_rng(seed)
        actions = data.actions[rows], target.actions(data.observations[rows], rng)
        fit = self.fitted_q.fit(target, rng)
        unfit = "it did not converge" if not fit.converged else _too_few(fit.effective_size, "rows")
        if not fit.covered or episodes.untried(actions[1]).any():
            unfit = unfit or "the policy leaves the logs"

        estimates = {"fitted Q": Estimate(fit.interval, fit.effective_size, unfit, decides=False)}
        if target.blurred and not self.weighs_blurred:
            return estimates

        log_ratios = episodes.padded(target.log_probs(data, rows, len(episodes)) - self.behaviour)
        weights, rewards = Weights(log_ratios, episodes.discount, episodes.weights), episodes.padded(data.rewards[rows])
        no_vote = _too_few(weights.effective_size, "episodes")
        if not MEAN_WEIGHT[0] < weights.plain[:, -1].sum() < MEAN_WEIGHT[1]:
            no_vote = no_vote or "its weights do not average 1"
        if target.blurred:
            no_vote = no_vote or "it blurs the policy"

        q, values = (self.fitted_q.along(episodes, fit, each) for each in actions)
        for prefix, weighted in (("", False), ("weighted ", True)):
            found = {
                "importance": weights.whole_episode(rewards, weighted),
                "per-decision": weights.per_decision(rewards, weighted),
                "doubly robust": weights.doubly_robust(rewards, q, values, weighted),
            }
            estimates |= {
                prefix + name: Estimate(each, weights.effective_size, no_vote) for name, each in found.items()
            }
        return estimates


def _too_few(size: float, of: str) -> str | None:
    return None if size >= LEAST_SIZE else f"it rests on too few {of}"
