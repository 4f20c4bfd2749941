"""Start an ensemble's members from those of an earlier one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.origin import Origin
from leadline.errors import InputError

if TYPE_CHECKING:
    from leadline.dynamics.gaussian.ensemble import Ensemble

# Short and gentle, and unused weights do not fade: what the new logs do not contradict should stay.
FINE_TUNING = {"steps": 1_000, "rate": 5e-3, "anneal": 1.0, "memory": 0.0}


def continued_config(earlier: "Ensemble", usual: EnsembleConfig, settings: Mapping[str, Any]) -> EnsembleConfig:
    shapes, members = (
        {"width": earlier.width, "depth": earlier.depth, "residual": earlier.residual},
        earlier.weights["highest"].shape[1],
    )
    sizes = {"members": members, "elites": min(earlier.elites, settings.get("members", members))}
    config = usual.changed(FINE_TUNING | shapes | sizes | dict(settings))
    for name, value in shapes.items():
        if config.values()[name] != value:
            raise InputError(f"The model in --init has a {name} of {value}, which cannot change. Leave out --{name}.")
    if config.members > members:
        raise InputError(f"The model in --init has {members} members, so --members can be {members} at most.")
    return config


def first_weights(origin: Origin, members: int, depth: int) -> dict[str, Tensor]:
    """The best `members`, as a population. A variant's code becomes part of the first layer's bias."""
    weights = {name: weight[:, :members].transpose(0, 1) for name, weight in origin.model.weights.items()}
    if not len(origin.code):
        return weights
    weights["body.bias0"] = weights["body.bias0"] + torch.from_numpy(origin.fixed)[None] @ weights["body.weight0"]
    weights["body.weight0"] = weights["body.weight0"][:, :, origin.inputs]

    # The last layer gives each outcome's mean, then each one's variance, and then the ending.
    count = weights["highest"].shape[-1]
    kept = [*origin.outcomes, *(count + outcome for outcome in origin.outcomes), 2 * count]
    for name in weights.keys() & {f"body.weight{depth}", f"body.bias{depth}", "forecaster.weight2", "forecaster.bias2"}:
        weights[name] = weights[name][..., kept]
    return weights | {name: weights[name][..., origin.outcomes] for name in ("highest", "lowest")}
