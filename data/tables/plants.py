"""Whether rows that lie next to each other are consecutive steps of one plant, as far as their values tell."""

import numpy as np

from leadline.data.repairs.far import far_values
from leadline.data.schema import Array

MOST_ROWS, MOST_PLANTS = 20_000, 40


def _mean_move(state: Array, rows: Array, lag: int = 1) -> Array:
    """By column, from these rows to those `lag` later. The few largest moves, such as resets, are capped."""
    moves = np.ma.masked_invalid(np.abs(state[rows + lag] - state[rows]))
    return np.asarray(np.minimum(moves, np.quantile(moves.filled(0), 0.98, axis=0)).mean(0).filled(0))


def _moving(state: Array) -> Array:
    """The columns that change on many rows, which set points and switches do not, less stand-ins for no reading."""
    state = state.copy()
    for column, far in far_values(state, "sensor").items():
        state[far, column] = np.nan
    return np.asarray(state[:, (np.abs(np.diff(state, axis=0)) > 0).sum(0) > 0.3 * len(state)])


def _moves_by_lag(state: Array, breaks: Array, most: int) -> Array:
    """Lags by moving columns, within unbroken stretches."""
    state, stretch = _moving(state[:3000]), np.cumsum(np.r_[False, breaks[:-1]])[:3000]
    rows = [np.flatnonzero(stretch[lag:] == stretch[:-lag]) for lag in range(1, most + 1)]
    moves = [_mean_move(state, at, lag) for lag, at in enumerate(rows, 1) if len(at) >= 50]
    return np.array(moves).reshape(len(moves), state.shape[1])


def take_turns(state: Array, breaks: Array) -> bool:
    """Whether each row is far closer to the one a few rows on than to any between, as when plants log in turn."""
    moves = _moves_by_lag(state, breaks, MOST_PLANTS)
    for lag in range(1, len(moves)):
        between = moves[:lag]
        # A smooth cycle also comes round again, but its next row is nearer than the others. An exact one is a clock.
        turns = (
            (moves[lag] < 0.4 * between.min(0))
            & (between[0] > 0.6 * between.mean(0))
            & (moves[lag] > 1e-9 * between[0])
        )
        if turns.any() and turns.mean() >= 0.5:
            return True
    return False


def look_unordered(state: Array, breaks: Array) -> bool:
    """Whether the next row is hardly closer than any other."""
    moves = _moves_by_lag(state, breaks, 12)
    return len(moves) < 2 or bool(moves.size and np.mean(moves[0] > 0.8 * moves[1:].mean(0)) >= 0.5)


def ties_are_steps(state: Array, ties: Array, ticks: Array) -> bool:
    """Whether rows that share a time follow on as others do, so that the clock is only coarser than the steps.

    `ties` marks the rows whose next row has the same time, and `ticks` those whose next row has the next time.
    """
    state = _moving(state[:MOST_ROWS])
    tied, ticked = (np.flatnonzero(rows[: len(state) - 1]) for rows in (ties, ticks))
    if min(len(tied), len(ticked)) < 2 or not state.size:
        return False
    within, across = _mean_move(state, tied), _mean_move(state, ticked)
    slack = 1.3 + 2.5 / np.sqrt(min(len(tied), len(ticked)))
    alike = (within <= slack * across) & (across <= slack * within)
    # Rows of several plants are as far from the next as from any other; steps of one plant are nearer.
    rows = np.arange(len(state) - 4)
    nearer = _mean_move(state, rows) < 0.9 * np.minimum(_mean_move(state, rows, 3), _mean_move(state, rows, 4))
    return bool(alike.all() and nearer.any())
