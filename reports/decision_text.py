"""What an engineer needs to know of a candidate besides its return, in words and table rows."""

from collections.abc import Mapping
from typing import Any

from leadline.console import figure
from leadline.evaluation.labels import label_of
from leadline.evaluation.statistics import CONFIDENCE
from leadline.reports.verdict_text import Cells, Judged


def gain_line(member: Judged, logs: Judged) -> str:
    gain = member.get("gain", {"estimate": None})
    if gain["estimate"] is None or None in gain["interval"]:
        return ""
    share = f", which is {abs(gain['estimate'] / logs['estimate']):.0%} of the logs' return" if logs["estimate"] else ""
    low, high = (f"{'+' * (bound > 0)}{figure(bound)}" for bound in gain["interval"])
    verb = "gain" if gain["estimate"] > 0 else "lose"
    trusted = "" if member["verdict"] != "cannot tell" else " That is no verdict: see the reason below."
    return (
        f"Over {logs['horizon']:,} steps, {label_of(member)} is estimated to {verb} "
        f"{figure(abs(gain['estimate']))}{share} ({CONFIDENCE:.0%} interval: {low} to {high}).{trusted}"
    )


def _share(found: Judged) -> str:
    span = "" if None in found["interval"] else " ({:.2%} to {:.2%})".format(*found["interval"])
    return f"{found['estimate']:.2%}{span}"


def conduct_table(member: Judged, logs: Judged) -> Cells:
    """Empty for a run that was judged before these were kept."""
    rows = [
        [f"Steps that break {own['limit']}", _share(logged), _share(own) + ", less safe" * own["less_safe"]]
        for own, logged in zip(member.get("limits", []), logs.get("limits", []), strict=True)
    ]
    for own, logged in zip(member.get("moves", []), logs.get("moves", []), strict=True):
        for key, title in (("mean", "Travel of {} in a step"), ("largest", "Largest move of {}")):
            rows.append([title.format(own["action"]), figure(logged[key]), figure(own[key])])
    return ["", "the logs", label_of(member)], rows


def check_table(checks: list[Judged]) -> Cells:
    rows = [[each["name"].capitalize(), "passed" if each["passed"] else "FAILED", each["finding"]] for each in checks]
    return ["The judge's checks", "", ""], rows


def loop_lines(member: Judged, period: float | None) -> list[str]:
    """Each loop of a `pid`. Times are in seconds where the logs have dates, and otherwise in rows."""

    def time(rows: float) -> str:
        return f"{figure(rows * period)} s" if period else f"{figure(rows)} rows"

    def describe(loop: Mapping[str, Any]) -> str:
        set_point = loop["set_point"] if isinstance(loop["set_point"], str) else figure(loop["set_point"])
        start = f"{loop['action']} holds {loop['measurement']} at {set_point}"
        feeds = {name: figure(gain) for name, gain in loop["feedforward"].items()}
        if loop["reset"] is None:
            terms = "".join(f" + {gain} x {name}" for name, gain in feeds.items())
            return (
                f"{start}: it switches up when {figure(loop['gain'])} x (the error expected {time(loop['derivative'])} "
                f"ahead) + {figure(loop['offset'])}{terms} rises above 1, and down when that falls below -1."
            ).replace("+ -", "- ")
        terms = "".join(f", feedforward {gain} per unit of {name}" for name, gain in feeds.items())
        times = f"reset time {time(loop['reset'])}, derivative time {time(loop['derivative'])}"
        return f"{start}: gain {figure(loop['gain'])} per unit of error, {times}{terms}."

    return [describe(loop) for loop in member.get("loops", [])]
