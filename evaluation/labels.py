"""What a run's members are called."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Results = Iterable[Mapping[str, Any]]


def label_of(member: Mapping[str, Any]) -> str:
    """Its method and swept settings."""
    return " ".join([member["method"], *(f"{name}={value:g}" for name, value in member["swept"].items())])


def shown_member(members: Sequence[Mapping[str, Any]], selected: int | None) -> int:
    """The one whose details are shown: the pick, or else the one that looks best."""
    estimates = [-math.inf if each["estimate"] is None else each["estimate"] for each in members]
    return estimates.index(max(estimates)) if selected is None else selected


def by_label(members: Results) -> dict[str, list[Mapping[str, Any]]]:
    """The members that differ only in their seeds, together."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for member in members:
        groups.setdefault(label_of(member), []).append(member)
    return groups
