"""Run every estimator on some policies, say which of them can be believed, and give each policy a verdict."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from leadline.dynamics.trained import Dynamics
from leadline.evaluation.earning import reproduces_logs
from leadline.evaluation.from_logs import FromLogs
from leadline.evaluation.imagined import imagine
from leadline.evaluation.logs import Episodes
from leadline.evaluation.paired import replay
from leadline.evaluation.playing import Conduct, Played
from leadline.evaluation.statistics import Interval, weighted_mean
from leadline.evaluation.targets import TargetPolicy
from leadline.evaluation.verdict import Estimate, as_json, verdict

# A replay in which fewer of the steps than this were known cannot show that a policy is better.
LEAST_KNOWN = 0.9
# Limits are broken in bursts, so never seeing one broken leaves room for about this many broken steps.
UNSEEN = 20


def _from_model(found: Played, paired: bool, doubt: str | None) -> dict[str, Estimate]:
    """The first is the default."""
    if not paired:
        return {
            "pessimistic rollouts": Estimate(found.pessimistic, no_vote=doubt),
            "rollouts": Estimate(found.returns.own, no_vote="it has no doubts"),
        }
    if found.known < LEAST_KNOWN and found.returns.gap.value > 0:
        doubt = doubt or f"{1 - found.known:.0%} of the policy's steps lie beyond what the logs have shown"
    return {"paired replay": Estimate(found.returns.own, no_vote=doubt, gap=found.returns.gap)}


def _rate(found: Interval, steps: int) -> dict[str, Any]:
    return as_json(Interval(*np.clip([found.value, found.low, max(found.high, UNSEEN / steps)], 0, 1)))


def _conduct(found: Played, episodes: Episodes) -> dict[str, Any]:
    schema, steps = episodes.data.schema, len(episodes.rows)
    limits = [
        {"limit": text, **_rate(rate.own, steps), "less_safe": rate.gap.low > 0}
        for text, rate in zip(schema.limits, found.conduct, strict=False)
    ]
    moves = zip(schema.actions, found.conduct[len(limits) :], found.largest_moves.tolist(), strict=False)
    return {"limits": limits, "moves": [{"action": a, "mean": mean.own.value, "largest": x} for a, mean, x in moves]}


def _logs(episodes: Episodes) -> dict[str, Any]:
    schema, figures = episodes.data.schema, Conduct(episodes.data.schema).of_logs(episodes.data, episodes.rows).T
    means = [weighted_mean(episodes.totals(each) / episodes.lengths, episodes.weights) for each in figures]
    limits = [{"limit": text, **_rate(x, len(episodes.rows))} for text, x in zip(schema.limits, means, strict=False)]
    moves = zip(schema.actions, means[len(limits) :], figures[len(limits) :], strict=False)
    return as_json(episodes.logged) | {
        "episodes": len(episodes),
        "horizon": episodes.horizon,
        "discount": episodes.discount,
        "limits": limits,
        "moves": [{"action": name, "mean": mean.value, "largest": float(each.max())} for name, mean, each in moves],
    }


def judge_policies(
    targets: Sequence[TargetPolicy], episodes: Episodes, judge: Dynamics, seed: int = 0
) -> dict[str, Any]:
    """`judge` is a model that no target was trained in. Verdicts ignore the discount of `episodes`."""
    plain = replace(episodes, discount=1.0)
    from_logs = FromLogs(plain, weighs_blurred=not judge.replays)
    checks = [*judge.checks, reproduces_logs(judge, from_logs, plain, seed)]
    doubt = next((f"the judge failed its check that {check.name}" for check in checks if not check.passed), None)

    def estimated(from_logs: FromLogs, episodes: Episodes) -> list[tuple[Played, dict[str, Estimate]]]:
        played = (replay if judge.replays else imagine)(targets, episodes, judge, seed=seed)
        return [
            (found, _from_model(found, judge.replays, doubt) | ({} if target.remembers else from_logs(target, seed)))
            for target, found in zip(targets, played, strict=True)
        ]

    data = episodes.data
    fragments = np.mean((data.lengths == 1) & ~data.terminals[data.ends]) > 0.5
    deciding = estimated(from_logs, plain)
    shown = deciding if episodes.discount == 1 else estimated(from_logs.discounted(episodes), episodes)
    members: list[dict[str, Any]] = []
    for (found, voters), (_, estimates) in zip(deciding, shown, strict=True):
        conduct = _conduct(found, plain)
        broken = [limit["limit"] for limit in conduct["limits"] if limit["less_safe"]]
        said, reason = verdict(voters, plain.logged, len(episodes), broken)
        if fragments:
            said, reason = "cannot tell", "Most rows lead to no other row of the logs, so they show no return."
        default = next(iter(estimates.values()))
        members.append(
            as_json(default.interval)
            | {
                "gain": as_json(default.gap_to(episodes.logged)),
                "verdict": said,
                "reason": reason,
                "known": found.known,
            }
            | conduct
            | {"estimates": {name: each.to_json() for name, each in estimates.items()}}
        )

    notes = {
        "The logs have no action probabilities, so importance weights use a fitted logging policy.": (
            episodes.data.action_log_probs is None and any("importance" in each["estimates"] for each in members)
        ),
        "A planner is too slow for any estimator but a few rollouts.": any(target.plans for target in targets),
        "Estimates are discounted. Verdicts are about the undiscounted return.": episodes.discount < 1,
    }
    return {
        "logs": _logs(episodes),
        "checks": [asdict(check) for check in checks],
        "members": members,
        "notes": [note for note, applies in notes.items() if applies],
    }
