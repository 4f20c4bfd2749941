"""Run every estimator on some policies, say which of them can be believed, and give each policy a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from leadline.dynamics.trained import Dynamics
from leadline.engine.runtime import Runtime
from leadline.evaluation.fitted_q import FittedQ
from leadline.evaluation.imagined import Imagined, imagine
from leadline.evaluation.importance import Weights
from leadline.evaluation.logs import Episodes
from leadline.evaluation.targets import TargetPolicy
from leadline.evaluation.verdict import Estimate, as_json, verdict
from leadline.policies.behaviour import fit_behaviour

DEFAULT = "pessimistic rollouts"
MOST_STEPS, LEAST_SIZE = 100_000, 30
# Importance weights average 1, unless the policy takes actions that the logs never do.
MEAN_WEIGHT = 0.8, 1.25


class FromLogs:
    """The estimators that need no model."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes, self.fitted_q = episodes.thinned(MOST_STEPS), FittedQ(episodes)

    @cached_property
    def behaviour(self) -> Any:
        """The logging policy's log-probability of each action."""
        data, rows = self.episodes.data, self.episodes.rows
        if data.action_log_probs is not None:
            return data.action_log_probs[rows]
        return fit_behaviour(data, data.schema, Runtime()).log_prob(data.observations[rows], data.actions[rows])

    def __call__(self, target: TargetPolicy, seed: int = 0) -> dict[str, Estimate]:
        episodes, data, rows, rng = self.episodes, self.episodes.data, self.episodes.rows, np.random.default_rng(seed)
        actions = data.actions[rows], target.actions(data.observations[rows], rng)
        fit = self.fitted_q.fit(target, rng)
        unfit = "it did not converge" if not fit.converged else _too_few(fit.effective_size, "rows")
        if not fit.covered or episodes.untried(actions[1]).any():
            unfit = unfit or "the policy leaves the logs"

        log_ratios = episodes.padded(target.log_probs(data, rows, len(episodes)) - self.behaviour)
        weights, rewards = Weights(log_ratios, episodes.discount, episodes.weights), episodes.padded(data.rewards[rows])
        no_vote = _too_few(weights.effective_size, "episodes")
        if not MEAN_WEIGHT[0] < weights.plain[:, -1].sum() < MEAN_WEIGHT[1]:
            no_vote = no_vote or "its weights do not average 1"
        if target.blurred:
            no_vote = no_vote or "it blurs the policy"

        q, values = (self.fitted_q.along(episodes, fit, each) for each in actions)
        estimates = {"fitted Q": Estimate(fit.interval, fit.effective_size, unfit, decides=False)}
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


def _from_model(found: Imagined) -> dict[str, Estimate]:
    return {
        DEFAULT: Estimate(found.pessimistic),
        "rollouts": Estimate(found.plain, None, "it has no doubts"),
    }


def judge_policies(
    targets: Sequence[TargetPolicy], episodes: Episodes, judge: Dynamics, seed: int = 0
) -> dict[str, Any]:
    """`judge` is an ensemble that no target was trained in. Verdicts ignore the discount of `episodes`."""
    from_logs, members = FromLogs(episodes), []
    for target, found in zip(targets, imagine(targets, episodes, judge, seed=seed), strict=True):
        estimates = _from_model(found) | ({} if target.plans else from_logs(target, seed))
        said, reason = verdict(estimates, episodes.logged, len(episodes))
        members.append(
            as_json(found.pessimistic)
            | {"verdict": said, "reason": reason, "known": found.known}
            | {"estimates": {name: each.to_json() for name, each in estimates.items()}}
        )
    if episodes.discount < 1:
        undiscounted = judge_policies(targets, replace(episodes, discount=1), judge, seed)["members"]
        members = [
            own | {key: plain[key] for key in ("verdict", "reason")}
            for own, plain in zip(members, undiscounted, strict=True)
        ]

    notes = {
        "The logs have no action probabilities, so importance weights use a fitted logging policy.": (
            episodes.data.action_log_probs is None
        ),
        "A planner is too slow for any estimator but a few rollouts.": any(target.plans for target in targets),
        "Estimates are discounted. Verdicts are about the undiscounted return.": episodes.discount < 1,
    }
    logs = as_json(episodes.logged) | {
        "episodes": len(episodes),
        "horizon": episodes.horizon,
        "discount": episodes.discount,
    }
    return {"logs": logs, "members": members, "notes": [note for note, applies in notes.items() if applies]}
