"""Search the named parameters of a user's own controller, as `pid` searches its gains."""

from collections.abc import Callable, Mapping

import numpy as np
import scipy
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.dynamics.trained import Dynamics
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.evaluation.targets import TargetPolicy
from leadline.planners.pid import pid
from leadline.planners.tuning import Controllers, Trials, search
from leadline.policies.method import Setup

# Such a controller is called a row at a time, so it gets fewer rollouts, and a while to get over taking control.
LANES, RUN_IN = 12, 0.3


def retune(
    target: Callable[[Mapping[str, float]], TargetPolicy],
    parameters: Mapping[str, float | tuple[float, float]],
    data: Dataset,
    dynamics: Dynamics,
    rounds: int,
    seed: int,
) -> dict[str, float]:
    setup, rng = Setup(plan(pid, seed, 1, {}), data, data.schema, Runtime(), dynamics), np.random.default_rng(seed)
    scaling = setup.scaling

    def named(normals: Array) -> dict[str, float]:
        return {name: _value(given, x) for (name, given), x in zip(parameters.items(), normals, strict=True)}

    def build(candidates: Array) -> Controllers:
        acts, live = [target(named(each)).episode(rng) for each in candidates], np.ones(LANES, bool)

        def controllers(seen: Tensor) -> Tensor:
            rows = scaling.observations.invert(seen.numpy())
            actions = np.stack([act(own, live) for act, own in zip(acts, rows, strict=True)])
            return torch.from_numpy(scaling.actions.apply(data.schema.encode(actions)))

        return controllers

    # Nothing holds such a controller to the logged actions, and a judge has no vote far beyond them.
    pessimism = pid.changed({"penalty": 1}).step_map(dynamics, setup.rewards)
    trials = Trials(setup, pessimism, rng, LANES, RUN_IN)
    return named(search(trials, build, len(parameters), rounds))


def _value(given: float | tuple[float, float], normal: float) -> float:
    """A range of positive values is searched on a log scale."""
    if not np.ndim(given):
        return float(np.asarray(given) * np.exp(normal))
    (low, high), share = np.asarray(given, float), scipy.special.ndtr(normal)
    return float(low * (high / low) ** share if low > 0 else low + (high - low) * share)
