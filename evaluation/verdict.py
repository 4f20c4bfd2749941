"""From several estimates to one verdict on whether a policy is better than the logs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from leadline.evaluation.logs import LEAST_EPISODES
from leadline.evaluation.statistics import Interval

Verdict = Literal["better", "worse", "cannot tell"]


@dataclass(frozen=True)
class Estimate:
    interval: Interval
    effective_size: float | None = None
    no_vote: str | None = None
    """Why it has no say in the verdict."""
    decides: bool = True
    """If not, its interval leaves out a bias, so it can only speak against what others find."""

    def to_json(self) -> dict[str, Any]:
        return as_json(self.interval) | {"effective_size": self.effective_size, "no_vote": self.no_vote}


def as_json(interval: Interval) -> dict[str, Any]:
    """A number that is not finite becomes null."""
    value, *bounds = (float(number) if math.isfinite(number) else None for number in interval)
    return {"estimate": value, "interval": bounds}


def _exceeds(first: Interval, second: Interval) -> bool:
    """Their errors add as independent ones do."""
    return first.value - second.value > math.hypot(first.value - first.low, second.high - second.value)


def verdict(estimates: Mapping[str, Estimate], logs: Interval, episodes: int) -> tuple[Verdict, str]:
    """One voter's interval for the gap to the logs must exclude 0, and none may put the gap on the other side."""
    if episodes < LEAST_EPISODES:
        return "cannot tell", (
            f"Knowing the logs' own return takes {LEAST_EPISODES} whole episodes or more, and they hold {episodes}. "
            "A shorter --horizon may give more."
        )
    voters = {name: each.interval for name, each in estimates.items() if each.no_vote is None}
    above = [name for name, each in voters.items() if estimates[name].decides and _exceeds(each, logs)]
    below = [name for name, each in voters.items() if estimates[name].decides and _exceeds(logs, each)]
    if not above and not below:
        return "cannot tell", "By every estimator that can decide, its return could lie on either side of the logs'."
    side, clear = ("above", above) if above else ("below", below)
    against = [name for name, each in voters.items() if (each.high < logs.value if above else each.low > logs.value)]
    if against:
        return "cannot tell", f"Its return is {side} the logs' by {clear[0]}, but not by {against[0]}."
    return "better" if above else "worse", f"Its return is {side} the logs' by {', '.join(clear)}."
