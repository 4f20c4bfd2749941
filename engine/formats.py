"""What earlier releases stored is brought up to today's format here, as it is read. Nothing else knows of them."""

from typing import Any

from torch import Tensor

FORMAT, OLDEST_FORMAT = 5, 1

_RENAMED_IN_3 = {
    "actor.mdp.": "actor.model.",
    "learner.mdp.": "learner.model.",
    "adam.mdp/": "adam.model/",
    "rollouts.observations": "rollouts.states",
}


def upgraded(content: dict[str, Any], version: int) -> dict[str, Any]:
    """A run's record, or the description in one of its tensor files."""
    content, settings = dict(content), content.get("settings")
    is_model = content.get("method") == "dynamics" or "elites" in content
    if version < 2 and isinstance(settings, dict):
        # The values with which these runs go on as they began.
        former = {"memory": 0, "beta": 0} if is_model else {"allowance": 0} if "floor" in settings else {}
        content["settings"] = former | settings
    if version < 3 and is_model:
        content["model"] = "gaussian"
    if version < 4 and is_model and "beta" in content.get("settings", ()):
        content["settings"] = {"residual": False} | content["settings"]
    if version < 4 and "rounds_kept" in content.get("settings", ()):
        content["settings"] = {"jolt": 0} | content["settings"]
    if version < 4 and {"quantile", "margin", "form"} & set(settings or ()) == {"quantile", "margin"}:
        content["settings"] = {"hazard": 0} | content["settings"]
    if version < 5 and "entropy_backup" in content.get("settings", ()):
        content["settings"] = {"ceiling": False} | content["settings"]
    if isinstance(content.get("ensemble"), dict):
        data = {"data": content.get("data")} if version < 3 else {}
        content["ensemble"] = upgraded(content["ensemble"] | data, version)
    return content


def upgraded_tensors(tensors: dict[str, Tensor], version: int) -> dict[str, Tensor]:
    for old, new in _RENAMED_IN_3.items() if version < 3 else ():
        tensors = {new + name[len(old) :] if name.startswith(old) else name: each for name, each in tensors.items()}
    return tensors
