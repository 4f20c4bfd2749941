"""From several estimates to one verdict on whether a policy is better than the logs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from leadline.evaluation.logs import LEAST_EPISODES
from leadline.evaluation.statistics import Interval, difference

Verdict = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Estimate:
    interval: Interval
    effective_size: float | None = None
    no_vote: str | None = None
    """Why it has no say in the verdict."""
    decides: bool = True
    """If not, its interval leaves out a bias, so it can only speak against what others find."""
    gap: Interval | None = None
    """From the logs' return to the policy's, if they were compared in pairs."""
    spared: float = 0.0
    """The top of its interval is raised by this, against a wrong `worse`. That must not open the way to a `better`."""

    def gap_to(self, logs: Interval) -> Interval:
        return self.gap or difference(self.interval, logs)

    def to_json(self) -> dict[str, Any]:
        return as_json(self.interval) | {"effective_size": self.effective_size, "no_vote": self.no_vote}


def as_json(interval: Interval) -> dict[str, Any]:
    """A number that is not finite becomes null."""
    value, *bounds = (float(number) if math.isfinite(number) else None for number in interval)
    return {"estimate": value, "interval": bounds}


def verdict(
    estimates: Mapping[str, Estimate], logs: Interval, episodes: int, less_safe: Sequence[str] = ()
) -> tuple[Verdict, str]:
    """One voter's interval for the gap to the logs must exclude 0, and none may put the gap on the other side.

    `less_safe` names the limits that the policy credibly breaks more often than the logs did.
    """
    if episodes < LEAST_EPISODES:
        return "cannot tell", (
            f"Knowing the logs' own return takes {LEAST_EPISODES} whole episodes or more, and they hold {episodes}. "
            "A shorter --horizon may give more."
        )
    voters = {name: each for name, each in estimates.items() if each.no_vote is None}
    gaps = {name: each.gap_to(logs) for name, each in voters.items() if each.decides}
    if not gaps:
        return "cannot tell", f"No estimator can decide: {next(iter(estimates.values())).no_vote}."
    above, below = [n for n, gap in gaps.items() if gap.low > 0], [n for n, gap in gaps.items() if gap.high < 0]
    if not above and not below:
        return "cannot tell", "By every estimator that can decide, its return could lie on either side of the logs'."
    side, clear = ("above", above) if above else ("below", below)
    against = [
        name
        for name, each in voters.items()
        if (each.interval.high - each.spared < logs.value or name in below if above else each.interval.low > logs.value)
    ]
    if against:
        return "cannot tell", f"Its return is {side} the logs' by {clear[0]}, but not by {against[0]}."
    if above and less_safe:
        return "cannot tell", f"Its return is above the logs', but it breaks the limit {less_safe[0]} more often."
    return "better" if above else "worse", f"Its return is {side} the logs' by {', '.join(clear)}."
