"""Whether logs are a plant's, which of their columns are context, and how much of the past a policy should see."""

import numpy as np
import scipy

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.structure import STILL, find_structure

# With more outputs than this and no context named, the logs are more likely a robot's.
MOST_OUTPUTS = 12
MOST_ROWS, LEAST_JUMPS = 200_000, 5
# A policy sees this many rows beyond the dead time, as far as these limits on its features allow.
BEYOND_DEAD_TIME, MOST_FEATURES, MOST_VALUES = 6, 320, 100_000_000


def is_plant(data: Dataset) -> bool:
    schema = data.schema
    outputs = len(schema.observations) - len(schema.context)
    return (
        outputs > 0 and not schema.cameras and (bool(schema.context) or (data.from_table and outputs <= MOST_OUTPUTS))
    )


def found_context(data: Dataset) -> list[str]:
    """The columns not yet named as context that hold still, and jump whatever the action and the other columns."""
    names, rows = data.schema.observations, np.flatnonzero(~data.ends[:MOST_ROWS])
    if not len(rows) or data.schema.cameras:
        return []
    seen = data.observations[: rows[-1] + 2, : len(names)]
    steps, before = seen[rows + 1] - seen[rows], np.hstack([seen[rows], data.schema.encode(data.actions[rows])])
    still = [
        column
        for column in np.flatnonzero((steps != 0).mean(0) < STILL / 2).tolist()
        if names[column] not in data.schema.context and _jumps_freely(steps[:, column], before, column)
    ]
    left = len(names) - len(data.schema.context) - len(still)
    varies = any(np.ptp(seen[:, column]) > 0 for column in still)
    return [names[column] for column in still] if varies and 0 < left <= MOST_OUTPUTS else []


def _jumps_freely(steps: Array, before: Array, column: int) -> bool:
    """A coarse sensor also holds still, but then creeps to the next level. A latch jumps only in certain states."""
    jumps = np.flatnonzero(steps)
    if not len(jumps):
        return True
    sizes, levels = np.abs(steps[jumps]), np.unique(before[:, column])
    creeps = len(levels) > 2 and np.quantile(sizes, 0.8) < 1.5 * np.diff(levels).min()
    if len(jumps) < LEAST_JUMPS or creeps or np.median(sizes) < 0.3 * before[:, column].std():
        return False
    others = np.delete(before, column, 1)
    gaps = scipy.stats.ks_2samp(others[jumps], evenly(others, 2000), method="asymp").statistic
    return bool(gaps.max() < 0.15 + 1.6 / np.sqrt(len(jumps)))


def policy_history(data: Dataset) -> int:
    """Enough to see the actions that are still on their way. A table gets at least the two rows that a PID needs."""
    structure, width = find_structure(Log(data)), len(data.schema.observations) + len(data.schema.encoded_actions)
    wanted = min(structure.history, int(np.max(structure.dead_times)) + BEYOND_DEAD_TIME)
    allowed = min(MOST_FEATURES, MOST_VALUES // len(data)) // width - 1
    return max(min(wanted, allowed), 2 if data.from_table or structure.history else 0)
