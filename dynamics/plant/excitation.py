"""Whether logs can show what an action does at all, and the experiment that would."""

import numpy as np

from leadline.console import figure
from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.structure import possible_goals

HISTORY, MOST_ROWS, MOST_INPUTS = 6, 10_000, 400
# An action is a fixed function of the past if less than this share of its moves is left unexplained.
FREE = 0.01
STEP_TESTS, LEAST_HOLD, LEVELS = 10, 30, 8


def unexcited(log: Log, goals: list[int]) -> list[int]:
    """The actions that never move, or only as the plant's own past dictates. Steps of a goal count as excitation."""
    shown = [column for column in log.window(1).lagged if column not in goals]
    history = min(HISTORY, MOST_INPUTS // len(shown), int(np.median(log.ages)))
    rows = evenly(np.flatnonzero(log.ages >= history), MOST_ROWS)
    if not history or len(rows) < 5 * (history + 1) * len(shown):
        return []
    window = log.window(history)
    windows, newest = log.read(rows, window).astype(float), log.rows[:, log.actions]
    moves = newest[rows] - newest[rows - 1]
    windows[:, log.actions] = 1
    past = windows[:, np.isin(window.columns, shown)]
    rule = np.linalg.solve(past.T @ past + 1e-9 * len(rows) * np.eye(past.shape[1]), past.T @ moves)
    # The controller saw more digits than were logged. What it did with them looks like dither, but is feedback.
    rounding = _rounding(log.rows[rows])
    rounded = rounding[window.columns[np.isin(window.columns, shown)]] @ rule**2 + rounding[log.actions]
    free = (moves - past @ rule).var(0) - 3 * rounded
    return [log.actions[action] for action in np.flatnonzero(free <= FREE * moves.var(0))]


def warnings_for(data: Dataset) -> list[str]:
    """A quick look, before any model: whatever may be a goal is taken for one."""
    log = Log(data, most=10 * MOST_ROWS)
    return [too_quiet(log, column) for column in unexcited(log, possible_goals(log))]


def _rounding(rows: Array) -> Array:
    """The variance that rounding adds to each column. One with only a few values is taken to be exact."""
    gaps = [np.diff(np.unique(column)) for column in rows.T]
    return np.array([own.min() ** 2 / 12 if len(own) >= LEVELS else 0 for own in gaps])


def experiment(log: Log, column: int, memory: int = 0) -> str:
    """A step test of one action, for a plant that remembers this many rows."""
    schema, action = log.data.schema, log.actions.index(column)
    name, hold = schema.encoded_actions[action], max(LEAST_HOLD, 3 * memory)
    if schema.discrete or schema.stepped[action]:
        return f"Log a step test: switch {name!r} by hand {STEP_TESTS} times, and hold it for {hold} rows each time."
    size = max(log.scale.scale[column], 0.05 * (schema.high[action] - schema.low[action]))
    step = figure(float(f"{size or 0.05 * abs(log.scale.shift[column]) or 1:.2g}"))
    return (
        f"Log a step test: move {name!r} up or down by about {step}, {STEP_TESTS} times, and hold each step for {hold} "
        f"rows. Or add a dither of that size to it for {STEP_TESTS * hold:,} rows."
    )


def too_quiet(log: Log, column: int, memory: int = 0) -> str:
    name = log.data.schema.encoded_actions[log.actions.index(column)]
    cause = (
        "is a fixed function of the measurements, and nothing excites the loop" if log.moving[column] else "never moves"
    )
    return f"The logs cannot show what {name!r} does: it {cause}. {experiment(log, column, memory)}"
