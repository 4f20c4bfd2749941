"""Finite problems: a model made by counting, its two pessimistic forms, and their exact solutions."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.errors import InputError

MOST_PAIRS, MOST_SWEEPS, TOLERANCE = 10_000_000, 1_000_000, 1e-12


class Logs(NamedTuple):
    """A dataset's rows as numbers of states and of actions. An action's number is its place in `schema.choices`."""

    states: Array
    actions: Array
    following: Array
    usable: Array
    """Whether the row ends its episode or says what came next."""
    shape: tuple[int, int]

    @classmethod
    def of(cls, data: Dataset, states: int | None = None) -> Self:
        """`states` is how many there are, if more than were logged."""
        seen = np.hstack([data.observations, data.next_observations])
        if not data.schema.discrete or seen.shape[1] != 2 or (seen % 1 != 0).any() or seen.min() < 0:
            raise InputError("A finite problem has discrete actions, and one observation: a state numbered from 0.")
        shape = max(states or 0, int(seen.max()) + 1), len(data.schema.choices)
        if shape[0] * shape[1] > MOST_PAIRS:
            raise InputError(f"{shape[0]:,} states by {shape[1]} actions is over the limit of {MOST_PAIRS:,} pairs.")
        now, following = seen.astype(int).T
        actions = np.searchsorted(data.schema.choices, data.actions)
        return cls(now, actions, following, data.next_known | data.terminals, shape)


class Solution(NamedTuple):
    policy: Array
    """The probability of each action in each state."""
    values: Array


@dataclass(frozen=True)
class FiniteMDP:
    transitions: sparse.csr_array
    """From each state and action, flattened, to the next state. What a row lacks of 1 is the chance of ending."""
    rewards: Array
    """Shaped (state, action)."""
    discount: float = 0.99
    counts: Array | None = None
    """How often each pair was logged. An action that never was is chosen only in a state where none was."""
    worst: float = 0.0
    """The value of HALT, which no episode should be able to fall below."""

    @classmethod
    def counted(cls, data: Dataset, discount: float = 0.99, states: int | None = None) -> Self:
        """The maximum-likelihood model. A pair that was never logged halts."""
        logs = Logs.of(data, states)
        pairs, size = logs.states * logs.shape[1] + logs.actions, logs.shape[0] * logs.shape[1]
        counts = np.bincount(pairs[logs.usable], minlength=size)
        weights, on = logs.usable / counts.clip(min=1)[pairs], ~data.terminals
        transitions = sparse.csr_array((weights[on], (pairs[on], logs.following[on])), (size, logs.shape[0]))
        steps = 1 / (1 - discount) if discount < 1 else data.lengths.max()
        worst = float(data.rewards[on].min(initial=0) * steps + data.rewards[~on].min(initial=0))
        rewards = np.where(counts > 0, np.bincount(pairs, weights * data.rewards, size), worst)
        return cls(transitions, rewards.reshape(logs.shape), discount, counts.reshape(logs.shape), worst)

    def penalised(self, penalty: float = 0.5) -> Self:
        """MOPO's form: a pair seen n times loses the share penalty / sqrt(n) of its value above the worst."""
        return self._doubted(np.minimum(1, penalty / np.sqrt(self._counts().clip(min=1e-12))))

    def halting(self, threshold: int = 5) -> Self:
        """MOReL's form: a pair seen fewer than `threshold` times leads to HALT."""
        return self._doubted(1.0 * (self._counts() < threshold))

    def _counts(self) -> Array:
        if self.counts is None:
            raise InputError("Pessimism needs counts: make the model with FiniteMDP.counted.")
        return self.counts

    def _doubted(self, doubt: Array) -> Self:
        transitions = sparse.csr_array(sparse.diags_array(1 - doubt.ravel()) @ self.transitions)
        return replace(self, transitions=transitions, rewards=(1 - doubt) * self.rewards + doubt * self.worst)

    def q(self, values: Array) -> Array:
        return np.asarray(self.rewards + self.discount * (self.transitions @ values).reshape(self.rewards.shape))

    def greedy(self, values: Array) -> Array:
        """Among equally good actions, the one logged most often."""
        counts = np.ones_like(self.rewards) if self.counts is None else self.counts
        q = np.where((counts > 0) | ~counts.any(1, keepdims=True), self.q(values), -np.inf)
        top = q.max(1, keepdims=True)
        return np.asarray(np.eye(q.shape[1])[np.where(q >= top - TOLERANCE * np.abs(top), counts, -1).argmax(1)])

    def evaluate(self, policy: Array) -> Array:
        """Each state's value under a policy, by solving Bellman's equations."""
        states, actions = self.rewards.shape
        choose = sparse.csr_array((policy.ravel(), np.arange(policy.size), np.arange(states + 1) * actions))
        # A hair under 1, so that a loop that never ends has a value.
        flow = sparse.eye_array(states) - min(self.discount, 1 - TOLERANCE) * (choose @ self.transitions)
        return np.asarray(spsolve(sparse.csc_array(flow), (policy * self.rewards).sum(1)))

    def value_iteration(self) -> Solution:
        values = np.zeros(len(self.rewards))
        for _ in range(MOST_SWEEPS):
            policy = self.greedy(values)
            values, before = (policy * self.q(values)).sum(1), values
            if np.abs(values - before).max() <= TOLERANCE * np.abs(values).max():
                return Solution(policy, values)
        raise InputError("Value iteration did not settle: a loop may pay for ever. Use a discount below 1.")

    def policy_iteration(self) -> Solution:
        policy = self.greedy(np.zeros(len(self.rewards)))
        while True:
            values = self.evaluate(policy)
            greedy = self.greedy(values)
            gains = ((greedy - policy) * self.q(values)).sum(1) > 1e3 * TOLERANCE * np.abs(values)
            if not gains.any():
                return Solution(policy, values)
            policy[gains] = greedy[gains]
