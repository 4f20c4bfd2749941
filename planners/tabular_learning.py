"""Model-free learning from the logged episodes of a finite problem (Sutton and Barto 2018, chapters 5, 6 and 12).

The updates are in batch form: each sweep moves every entry to the mean of its targets in the logs, until they settle.
An entry that was never logged is NaN.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.errors import InputError
from leadline.planners.tabular import Logs

MOST_SWEEPS, TOLERANCE = 100_000, 1e-10


def monte_carlo(data: Dataset, discount: float = 0.99) -> Array:
    """The logging policy's state values, from every visit in the episodes that truly ended."""
    logs, ended = Logs.of(data), np.repeat(data.terminals[data.ends], data.lengths)
    return _means(logs.states[ended], _summed(data.rewards, discount * ~data.ends)[ended], logs.shape[0])


def td_lambda(data: Dataset, discount: float = 0.99, trace: float = 0.8) -> Array:
    """The logging policy's state values, from lambda-returns."""
    logs = Logs.of(data)
    follow = trace * (~data.ends & np.roll(logs.usable, -1))

    def targets(values: Array) -> Array:
        bootstrap = discount * (1 - follow) * ~data.terminals * np.nan_to_num(values)[logs.following]
        return _summed(data.rewards + bootstrap, discount * follow)

    return _settle(logs.states, logs.usable, logs.shape[0], targets)


def sarsa(data: Dataset, discount: float = 0.99) -> Array:
    """The logging policy's action values, shaped (state, action)."""
    logs = Logs.of(data)
    pairs = logs.states * logs.shape[1] + logs.actions

    def targets(q: Array) -> Array:
        return np.asarray(data.rewards + discount * ~data.terminals * np.nan_to_num(q)[np.roll(pairs, -1)])

    return _settle(pairs, ~data.timeouts, logs.shape[0] * logs.shape[1], targets).reshape(logs.shape)


def q_learning(data: Dataset, discount: float = 0.99) -> Array:
    """The action values of the best policy that keeps to logged actions, shaped (state, action)."""
    logs = Logs.of(data)
    pairs = logs.states * logs.shape[1] + logs.actions

    def targets(q: Array) -> Array:
        values = np.nan_to_num(np.fmax.reduce(q.reshape(logs.shape), 1))
        return np.asarray(data.rewards + discount * ~data.terminals * values[logs.following])

    return _settle(pairs, logs.usable, logs.shape[0] * logs.shape[1], targets).reshape(logs.shape)


def _summed(rewards: Array, carried: Array) -> Array:
    """G[t] = rewards[t] + carried[t] G[t + 1]."""
    system = sparse.diags_array([np.ones(len(rewards)), -carried[:-1]], offsets=[0, 1], format="csr")
    return np.asarray(spsolve_triangular(system, rewards.astype(float), lower=False))


def _means(entries: Array, targets: Array, size: int) -> Array:
    with np.errstate(invalid="ignore"):
        return np.bincount(entries, targets, size) / np.bincount(entries, minlength=size)


def _settle(entries: Array, used: Array, size: int, targets: Callable[[Array], Array]) -> Array:
    table = np.zeros(size)
    for _ in range(MOST_SWEEPS):
        table, before = _means(entries[used], targets(table)[used], size), table
        if not (np.abs(table - before) > TOLERANCE * np.abs(np.nan_to_num(table)).max()).any():
            return table
    raise InputError("The values did not settle: a loop may pay for ever. Use a discount below 1.")
