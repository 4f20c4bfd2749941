"""Logged steps on their way to being a dataset: put in order, repaired, and with an account of what was left out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from leadline.data import columns, episodes
from leadline.data.repairs.chains import chain_order
from leadline.data.repairs.far import Role, far_values
from leadline.data.repairs.frozen import frozen_values
from leadline.data.repairs.teleports import teleports
from leadline.data.repairs.time_limit import find_time_limit, only_limits
from leadline.data.schema import Array, Schema
from leadline.errors import InputError

Cite = Callable[[list[int]], list[str]]
MOST_CITED = 10
_OVERRULE = "If the values are real, use --no-repair (repair=False in Python)."


@dataclass
class Steps:
    observations: Array
    actions: Array
    rewards: Array
    terminals: Array
    timeouts: Array
    next_known: Array
    """False where the next observation is already known to be no use."""
    schema: Schema
    cite_given: Cite
    """Says where rows came from, by their position as they were given."""
    next_observations: Array | None = None
    action_log_probs: Array | None = None
    marks_limits: bool = False
    """Whether the log has a mark of its own for time limits, and uses it."""
    measured: bool = True
    """False where the observations only sketch a camera's frames, and are no sensors' readings to be doubted."""
    left_out: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rows = np.arange(len(self.rewards))
        """Each row's position as it was given."""
        self.unusable = np.zeros(len(self.rows), bool)
        self.joined = np.ones(len(self.rows), bool)
        """Whether the row after follows on, as far as next observations tell."""
        self.teleports = self.rows[:0]

    @property
    def ends(self) -> Array:
        return np.asarray(self.terminals | self.timeouts | ~self.joined)

    def leave_out(self, rows: Array, reason: str) -> None:
        """Each row is counted once, under its first reason."""
        if count := int(np.count_nonzero(rows & ~self.unusable)):
            self.left_out[reason] = self.left_out.get(reason, 0) + count
            self.unusable |= rows

    def settle(self, repair: bool, time_limit: int | None, chain: bool = True) -> None:
        """Take out the unusable rows, so that no step spans them. Without `repair`, believe all the rest."""
        if self.next_observations is not None:
            self._join(self.next_observations)
            if repair and chain:
                self._chain(self.next_observations)
        if time_limit is None and repair and not self.marks_limits:
            rewards = np.where(self.unusable, np.nan, self.rewards) if self.unusable.any() else self.rewards
            self._stop_at(find_time_limit(self.terminals, self.ends, rewards), found=True)
        else:
            self._stop_at(time_limit, found=False)
        if repair and self.measured:
            self._doubt_frozen_values()
        if self.unusable.any():
            self._drop()
        if repair and self.measured:
            self._cut_teleports()

    def doubt_payments(self, name: str, values: Array) -> None:
        """For a reward, or a column that only goes into one. On a terminal row, -9999 may well be the penalty."""
        self._doubt([name], np.where(self.terminals & (np.abs(values) < 1e9), np.nan, values)[:, None], "reward")

    def doubt_signals(self, discrete: bool) -> None:
        if self.measured:
            self._doubt(self.schema.observations, self.observations, "sensor")
        self._doubt(self.schema.actions, self.actions, "reward" if discrete else "action")
        following = self.next_observations if self.measured else None
        if following is not None and (found := far_values(following, "sensor")):
            far = np.any(list(found.values()), axis=0)
            self.next_known = self.next_known & ~far
            self.next_observations = np.where(far[:, None], self.observations, following)
            self.notes.append(f"The next observation is far outside the rest, so unknown, at {self._cited(far)}.")

    def _doubt(self, names: Sequence[str], matrix: Array, role: Role) -> None:
        for column, far in far_values(matrix, role).items():
            self.leave_out(far, f"{names[column]} far outside the rest")
            example = f"{matrix[far.argmax(), column]:g} at {self._cited(far)}"
            self.notes.append(f"{names[column]} is far outside the rest, so taken as missing: {example}. {_OVERRULE}")

    def _doubt_frozen_values(self) -> None:
        for column, frozen in frozen_values(self.observations).items():
            name = self.schema.observations[column]
            self.leave_out(frozen, f"frozen {name}")
            self.next_known = self.next_known & ~np.r_[frozen[1:], False]
            self.notes.append(f"{name} freezes, and only repeats itself, from {self._cited(frozen, 1)}. {_OVERRULE}")

    def _join(self, following: Array) -> None:
        self.joined = episodes.continues(self.observations, following, np.flatnonzero(~self.unusable))

    def _chain(self, following: Array) -> None:
        order = chain_order(self.observations, following, self.terminals | self.timeouts, self.joined)
        if order is not None and (np.diff(order) != 1).any():
            self._take(order)
            self._join(following[order])
            self.notes.append("The rows were out of order, and were chained into episodes by their next observations.")

    def _stop_at(self, limit: int | None, found: bool) -> None:
        if not limit:
            return
        stopped = self.terminals & (episodes.ages(self.ends) >= limit - 1)
        if found and only_limits(self.terminals, self.ends, stopped):
            stopped = self.terminals
        if stopped.any():
            self.terminals, self.timeouts = self.terminals & ~stopped, self.timeouts | stopped
            self.notes.append(
                f"{stopped.sum():,} episodes are marked as ended after {limit:,} rows, which is taken for a time "
                "limit. If they truly ended there, use --time-limit 0 (time_limit=0 in Python)."
            )

    def _drop(self) -> None:
        """The row before a hole ends its episode, and truly so if the row that is lost was a true ending."""
        if (kept := np.count_nonzero(~self.unusable)) < columns.MIN_ROWS:
            reasons = "; ".join(f"{count:,} for {reason}" for reason, count in self.left_out.items())
            raise InputError(
                f"Only {kept} of {len(self.rows):,} rows are whole, and {columns.MIN_ROWS} are needed. "
                + " ".join([f"Left out: {reasons}.", *self.notes[:1], "Use other columns, or log more steps."])
            )
        before = np.r_[self.unusable[1:], False] & ~self.ends
        self.terminals = self.terminals | (before & np.r_[self.terminals[1:], False])
        self.timeouts = (self.timeouts | before) & ~self.terminals
        self.joined &= ~np.r_[self.unusable[1:], False] | (self.next_observations is None)
        self._take(np.flatnonzero(~self.unusable))

    def _cut_teleports(self) -> None:
        following = self.observations[1:] if self.next_observations is None else self.next_observations
        inner = ~(self.terminals | self.timeouts) & self.next_known
        inner[len(following) :] = False
        context = [self.schema.observations.index(name) for name in self.schema.context]
        self.teleports = teleports(self.observations, following, self.actions, inner, context)
        if len(self.teleports):
            cut = np.isin(np.arange(len(inner)), self.teleports)
            self.timeouts, self.next_known = self.timeouts | cut, self.next_known & ~cut
            self.notes.append(
                f"The state jumps as if reset after {cut.sum():,} rows where no episode ends, so episodes were cut "
                f"there: {self._cited(cut)}. {_OVERRULE}"
            )

    def _take(self, rows: Array) -> None:
        for name, array in vars(self).items():
            if isinstance(array, np.ndarray) and name != "teleports":
                setattr(self, name, array[rows])

    def _cited(self, marked: Array, most: int = MOST_CITED) -> str:
        return cited(self.cite_given, self.rows[marked].tolist(), most)


def cited(cite: Cite, rows: list[int], most: int = MOST_CITED) -> str:
    return ", ".join(cite(rows[:most])) + (" and more" if len(rows) > most > 1 else "")


def checked_steps(arrays: Mapping[str, Array], schema: Schema, cite: Cite, repair: bool) -> Steps:
    """From arrays of equal length under the names that `Dataset` gives them."""
    limit = np.inf if repair else columns.MAX_MAGNITUDE
    rows = len(arrays["rewards"])
    terminals, timeouts, next_known = (
        columns.flags(key, arrays[key]) if key in arrays else np.full(rows, default)
        for key, default in (("terminals", False), ("timeouts", False), ("next_known", True))
    )
    observations, actions = (columns.matrix(key, arrays[key], limit) for key in ("observations", "actions"))
    rewards = columns.vector("rewards", arrays["rewards"], limit)
    steps = Steps(observations, actions, rewards, terminals, timeouts & ~terminals, next_known, schema, cite)
    steps.marks_limits = timeouts.sum() > max(2, terminals.sum() / 10) and not (timeouts & terminals).any()
    if "action_log_probs" in arrays:
        steps.action_log_probs = columns.vector("action_log_probs", arrays["action_log_probs"])
    if "next_observations" in arrays:
        steps.next_observations = columns.matrix("next_observations", arrays["next_observations"], limit)
        if steps.next_observations.shape != observations.shape:
            sizes = f"{steps.next_observations.shape[1]} columns but observations has {observations.shape[1]}"
            raise InputError(f"next_observations has {sizes}. They must match.")
    return steps
