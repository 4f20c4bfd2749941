"""Verdicts in words and table rows, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from typing import Any

from leadline.console import figure
from leadline.evaluation.labels import label_of
from leadline.evaluation.statistics import CONFIDENCE

Judged = Mapping[str, Any]
Cells = tuple[list[str], list[list[str]]]
_INTERVAL = f"{CONFIDENCE:.0%} interval"


def logs_line(logs: Judged) -> str:
    discounted = f", discounted by {logs['discount']:g}," * (logs["discount"] < 1)
    spread = "" if None in logs["interval"] else f" ({_INTERVAL}: {_span(logs)})"
    return (
        f"The logs' return over {logs['horizon']:,} steps{discounted} is {figure(logs['estimate'])}{spread}, "
        f"from {logs['episodes']:,} whole episode{'s' * (logs['episodes'] > 1)}."
    )


def name_of(index: int, member: Judged) -> str:
    fates = [f"({fate})" for fate in ("dropped", "diverged") if member.get(fate)]
    return " ".join([f"{index}:", label_of(member), *fates])


def verdict_table(members: Sequence[Judged], selected: int | None = None) -> Cells:
    played = any(member.get("return") is not None for member in members)
    rows = [
        [name_of(index, member) + " (the pick)" * (index == selected), figure(member["estimate"]), _span(member)]
        + [f"{member['known']:.0%}", member["verdict"]]
        + [figure(member.get("return"))] * played
        for index, member in enumerate(members)
    ]
    return ["policy", "estimate", _INTERVAL, "known", "verdict"] + ["true return"] * played, rows


def estimator_table(member: Judged) -> Cells:
    rows = [
        [name, figure(each["estimate"]), _span(each), figure(each["effective_size"]), each["no_vote"] or ""]
        for name, each in member["estimates"].items()
    ]
    return ["estimator", "estimate", _INTERVAL, "effective size", "no vote, because"], rows


def _span(found: Judged) -> str:
    return "-" if None in found["interval"] else " to ".join(map(figure, found["interval"]))
