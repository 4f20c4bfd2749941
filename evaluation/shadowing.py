"""A model and a policy beside logs that neither has seen."""

from typing import Any

import numpy as np
import torch

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.dynamics.diagnostics import Diagnosis
from leadline.dynamics.trained import DEVIATIONS, Dynamics
from leadline.evaluation.targets import TargetPolicy

MOST_ROWS, PLANNER_ROWS = 50_000, 200
# A model no longer holds if its 90% intervals cover less than this, or its error over many steps has grown this much.
LEAST_COVERAGE, GROWTH = 0.75, 1.6


def still_predicts(dynamics: Dynamics, data: Dataset, errors_before: list[float]) -> dict[str, Any]:
    """`errors_before` are its errors after 1, 2, ... steps on its own held-out rows, if they are known."""
    dynamics.check_fits(data.schema)
    diagnosis = Diagnosis(dynamics, data, np.arange(len(data)), MOST_ROWS)
    covered = (np.abs(diagnosis.deviations / dynamics.stretch) <= DEVIATIONS).mean(0)[diagnosis.varies]
    pairs = list(zip(diagnosis.horizon.model.tolist(), errors_before, strict=False))
    error, before = pairs[-1] if pairs else (None, None)
    grown = bool(pairs) and pairs[-1][0] > GROWTH * pairs[-1][1] + 1e-3
    return {
        "holds": bool(covered.min(initial=1) >= LEAST_COVERAGE and not grown),
        "coverage": dict(zip(diagnosis.names, covered.tolist(), strict=True)),
        "steps": len(pairs),
        "error": error,
        "error_before": before,
    }


def differences(target: TargetPolicy, data: Dataset) -> dict[str, Any]:
    """At each row, the policy is given what was really seen and done until then."""
    rows, schema = evenly(np.arange(len(data)), PLANNER_ROWS if target.plans else MOST_ROWS), data.schema
    seen, logged = data.observations[rows], data.actions[rows].reshape(len(rows), -1)
    gaps = target.actions(seen, np.random.default_rng(0)).reshape(logged.shape) - logged
    beyond = target.policy.support.beyond_range(torch.tensor(seen[:, : len(schema.observations)]))
    return {
        "outside_data": float(target.policy.outside_data(seen[:, : target.width]).mean()),
        "hand_back": float(beyond.double().mean()),
        "actions": [
            {"action": name, "same": float(np.isclose(own, 0).mean()), "mean": float(own.mean())}
            | {"typical": float(np.abs(own).mean()), "largest": float(np.abs(own).max())}
            for name, own in zip(schema.actions, gaps.T, strict=True)
        ],
    }
