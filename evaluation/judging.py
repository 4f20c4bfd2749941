"""Run every estimator on some policies, say which of them can be believed, and give each policy a verdict."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from leadline.dynamics.trained import Dynamics
from leadline.evaluation.conduct import LoggedConduct
from leadline.evaluation.earning import reproduces_logs
from leadline.evaluation.from_logs import FromLogs
from leadline.evaluation.imagined import imagine
from leadline.evaluation.logs import Episodes
from leadline.evaluation.paired import replay
from leadline.evaluation.playing import Played
from leadline.evaluation.statistics import Interval, difference
from leadline.evaluation.targets import TargetPolicy
from leadline.evaluation.verdict import Estimate, as_json, verdict

# A replay in which fewer of the steps than this were known cannot show that a policy is better.
LEAST_KNOWN = 0.9
# Members of one form share their errors, which their spread cannot show. They may be this share of a gain or a loss.
SHARED_ERROR = 0.5


def with_shared_error(interval: Interval, logs: Interval, doubt: str | None = None, shortfall: float = 0) -> Estimate:
    """`shortfall` is by how much the judge underrated a copy of the logging policy. It may do so again."""
    gap = difference(interval, logs)
    lost, spared = SHARED_ERROR * max(gap.value, 0), SHARED_ERROR * max(-gap.value, 0) + shortfall
    interval, gap = (Interval(each.value, each.low - lost, each.high + spared) for each in (interval, gap))
    return Estimate(interval, no_vote=doubt, gap=gap, spared=spared)


def _from_model(
    found: Played, logs: Interval, paired: bool, doubt: str | None, shortfall: float
) -> dict[str, Estimate]:
    """The first is the default."""
    if not paired:
        return {
            "pessimistic rollouts": with_shared_error(found.pessimistic, logs, doubt, shortfall),
            "rollouts": Estimate(found.returns.own, no_vote="it has no doubts"),
        }
    if found.known < LEAST_KNOWN and found.returns.gap.value > 0:
        doubt = doubt or f"{1 - found.known:.0%} of the policy's steps lie beyond what the logs have shown"
    return {"paired replay": Estimate(found.returns.own, no_vote=doubt, gap=found.returns.gap)}


class Judging:
    """`judge` is a model that no policy was trained in. It is put to its checks here, before it sees any."""

    def __init__(self, episodes: Episodes, judge: Dynamics, seed: int = 0) -> None:
        began = time.monotonic()
        self.episodes, self.judge, self.seed = episodes, judge, seed
        self.plain = replace(episodes, discount=1.0)
        self.from_logs = FromLogs(self.plain, weighs_blurred=not judge.replays)
        reproduced, self.shortfall = reproduces_logs(judge, self.from_logs, self.plain, seed)
        self.checks = [*judge.checks, reproduced]
        failed = [check.name for check in self.checks if not check.passed]
        self.doubt = f"the judge failed its check that {failed[0]}" if failed else None
        self.seconds = time.monotonic() - began

    def _estimated(
        self, targets: Sequence[TargetPolicy], from_logs: FromLogs, episodes: Episodes
    ) -> list[tuple[Played, dict[str, Estimate]]]:
        paired, results = self.judge.replays, []
        shortfall = self.shortfall if episodes.discount == 1 else 0  # It was measured with no discount.
        played = (replay if paired else imagine)(targets, episodes, self.judge, seed=self.seed)
        for target, found in zip(targets, played, strict=True):
            found = found.unbounded() if self.doubt else found
            others = {} if target.remembers else from_logs(target, self.seed)
            results.append((found, _from_model(found, episodes.logged, paired, self.doubt, shortfall) | others))
        return results

    def verdicts(self, targets: Sequence[TargetPolicy]) -> dict[str, Any]:
        """Estimates are discounted as the episodes are. Verdicts are not."""
        episodes, plain, data = self.episodes, self.plain, self.episodes.data
        fragments = np.mean((data.lengths == 1) & ~data.terminals[data.ends]) > 0.5
        logged = LoggedConduct(plain)
        shown = deciding = self._estimated(targets, self.from_logs, plain)
        if episodes.discount < 1:
            shown = self._estimated(targets, self.from_logs.discounted(episodes), episodes)
        members: list[dict[str, Any]] = []
        for (found, voters), (_, estimates) in zip(deciding, shown, strict=True):
            conduct = logged.of(found)
            broken = [limit["limit"] for limit in conduct["limits"] if limit["less_safe"]]
            said, reason = verdict(voters, plain.logged, len(episodes), broken)
            if fragments:
                said, reason = "cannot tell", "Most rows lead to no other row of the logs, so they show no return."
            default = next(iter(estimates.values()))
            gain = as_json(default.gap_to(episodes.logged))
            members.append(
                as_json(default.interval)
                | {"gain": gain, "verdict": said, "reason": reason, "known": found.known}
                | conduct
                | {"estimates": {name: each.to_json() for name, each in estimates.items()}}
            )

        notes = {
            "The logs have no action probabilities, so importance weights use a fitted logging policy.": (
                data.action_log_probs is None and any("importance" in each["estimates"] for each in members)
            ),
            "A planner is too slow for any estimator but a few rollouts.": any(target.plans for target in targets),
            "Estimates are discounted. Verdicts are about the undiscounted return.": episodes.discount < 1,
        }
        logs = {"episodes": len(episodes), "horizon": episodes.horizon, "discount": episodes.discount}
        return {
            "logs": as_json(episodes.logged) | logs | logged.logs,
            "checks": [asdict(check) for check in self.checks],
            "members": members,
            "notes": [note for note, applies in notes.items() if applies],
        }
