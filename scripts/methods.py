"""The methods that `train` offers. Their code is imported on use, so that listing them is quick."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from leadline.errors import InputError, unknown

if TYPE_CHECKING:
    from leadline.policies.base import PolicyConfig, PolicyLearner


@dataclass(frozen=True)
class Method:
    """Classes are named as `module:Class`, within the package."""

    summary: str
    config: str
    continuous: str | None
    discrete: str | None = None


METHODS = {
    "mopo": Method(
        "SAC in a learned model whose rewards are lowered by its uncertainty",
        "planners.mopo:MOPOConfig", "policies.sac:SAC",
    ),
    "morel": Method(
        "SAC in a learned model that halts wherever it is uncertain",
        "planners.morel:MOReLConfig", "policies.sac:SAC",
    ),
    "sac": Method(
        "soft actor-critic on the logged rows alone",
        "policies.sac:SACConfig", "policies.sac:SAC",
    ),
    "bc": Method(
        "copy the logged actions",
        "policies.bc:BCConfig", "policies.bc:BC",
    ),
}  # fmt: skip


def config_class(method: str) -> type[PolicyConfig]:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    found: type[PolicyConfig] = resolve_name(f"leadline.{METHODS[method].config}")
    return found


def learner_class(method: str, discrete: bool) -> type[PolicyLearner[Any]]:
    """The dataset's action type picks the variant."""
    kind = "discrete" if discrete else "continuous"
    if (name := getattr(METHODS[method], kind)) is None:
        able = ", ".join(other for other, entry in METHODS.items() if getattr(entry, kind))
        raise InputError(f"The data has {kind} actions, which {method} cannot learn. These methods can: {able}.")
    found: type[PolicyLearner[Any]] = resolve_name(f"leadline.{name}")
    return found
