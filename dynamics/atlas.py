"""Maps of where a model is known: slices through the data, each along two of the user's columns."""

from typing import NamedTuple

import numpy as np
import scipy  # Its parts are slow to import, and load on first use.

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.uncertainty import Measure

CELLS, NEIGHBOURS, MOST_ROWS = 32, 3, 1500
# A map reaches this share of the logged range beyond it, on each side.
MARGIN = 0.75


class Map(NamedTuple):
    columns: list[int]
    """Its two axes, among the features followed by the encoded actions."""
    names: list[str]
    logged: Array
    """Logged rows along those axes."""
    grid: Array
    """Shaped (row, column, axis)."""
    uncertainty: Array
    """At each point of the grid, as a multiple of its held-out mean."""


def atlas(dynamics: Dynamics, data: Dataset, measure: str | Measure) -> list[Map]:
    """One map of the two observations that best span the data, and one of the first of them against an action.

    At each point, all other columns are those of the logged rows that lie nearest on the map.
    """
    schema, picks = data.schema, evenly(np.arange(len(data)), MOST_ROWS)
    rows = np.hstack([data.observations[picks], schema.encode(data.actions[picks])]).astype(float)
    names, features, scaled = (
        schema.features + schema.encoded_actions,
        len(schema.features),
        dynamics.inputs.apply(rows),
    )
    states = _most_telling(scaled[:, : len(schema.observations)])
    action = features + _most_telling(scaled[:, features:])[0]

    maps = []
    for columns in [states] * (len(states) == 2) + [[states[0], action]]:
        logged = rows[:, columns]
        low, span = logged.min(0), np.ptp(logged, axis=0)
        unit = Affine(low, np.where(span > 0, span, np.maximum(1, 1e-3 * np.abs(low))))
        cells = np.stack(np.meshgrid(*[np.linspace(-MARGIN, 1 + MARGIN, CELLS)] * 2), -1)
        probes = rows[scipy.spatial.KDTree(unit.apply(logged)).query(cells, NEIGHBOURS)[1]]
        probes[..., columns] = unit.invert(cells)[:, :, None]
        observations, actions = np.hsplit(probes.reshape(-1, len(names)), [features])
        prediction = dynamics.run(observations, actions)
        uncertainty = np.median(dynamics.relative(prediction, measure).reshape(CELLS, CELLS, -1), -1)
        maps.append(Map(columns, [names[column] for column in columns], logged, unit.invert(cells), uncertainty))
    return maps


def _most_telling(scaled: Array) -> list[int]:
    """The two columns from which the leading principal components are best recovered."""
    _, sizes, directions = np.linalg.svd(scaled, full_matrices=False)
    return list(map(int, scipy.linalg.qr(sizes[:2, None] * directions[:2], pivoting=True)[2][:2]))
