"""How much of the action space the logs leave untried."""

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine

MOST_ROWS, MOST_FEATURES = 8_000, 256
# Even random play keeps a trace of the pull towards logged actions.
LEAST = 0.05


def narrowness(data: Dataset, action_scale: Affine) -> float:
    """1 if each state has just one logged action, falling towards 0 as actions vary as widely as uniform play.

    The variation is what a ridge regression on random features of the observation leaves unexplained in held-out
    rows. `action_scale` maps continuous actions to [-1, 1].
    """
    rng = np.random.default_rng(0)
    rows = rng.choice(len(data), min(len(data), MOST_ROWS), replace=False)
    actions = action_scale.apply(data.schema.encode(data.actions[rows])).astype(float)
    states = Affine.of(data.observations[rows]).apply(data.observations[rows])

    count, fitted = min(MOST_FEATURES, len(rows) // 8), 3 * len(rows) // 4
    directions = rng.normal(size=(states.shape[1], count)) / np.sqrt(states.shape[1])
    features = np.c_[np.maximum(states @ directions + rng.normal(0, 0.5, count), 0), np.ones(len(rows))]
    seen = features[:fitted]
    weights = np.linalg.solve(seen.T @ seen + np.eye(count + 1), seen.T @ actions[:fitted])
    unexplained = np.minimum(((features[fitted:] @ weights - actions[fitted:]) ** 2).mean(0), actions.var(0)).sum()

    uniform = 1 - 1 / actions.shape[1] if data.schema.discrete else np.count_nonzero(action_scale.scale) / 3
    return round(max(LEAST, 1 - float(unexplained / uniform)), 2) if uniform else 1.0
