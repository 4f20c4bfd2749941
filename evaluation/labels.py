"""What a run's members are called."""

from collections.abc import Iterable, Mapping
from typing import Any

Results = Iterable[Mapping[str, Any]]


def label_of(member: Mapping[str, Any]) -> str:
    """Its method and swept settings."""
    return " ".join([member["method"], *(f"{name}={value:g}" for name, value in member["swept"].items())])


def by_label(members: Results) -> dict[str, list[Mapping[str, Any]]]:
    """The members that differ only in their seeds, together."""
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for member in members:
        groups.setdefault(label_of(member), []).append(member)
    return groups
