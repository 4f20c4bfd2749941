"""Logged transitions in the user's units, checked, with their episode ends worked out."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from leadline.data import columns, episodes, tasks
from leadline.data.actions import MAX_CHOICES, kinds, levels
from leadline.data.limits import check_size
from leadline.data.reading import ActionType
from leadline.data.relabel import NewReward, Reward, RewardFormula
from leadline.data.scaling import Affine
from leadline.data.schema import Array, Schema
from leadline.errors import InputError, unknown


class Dataset:
    """One row per logged step, in order. The arrays are kept, not copied, so leave them unchanged.

    Args:
        observations: Rows by columns.
        actions: Rows by columns, or one whole number per row if discrete.
        rewards: The reward that followed each row's action.
        terminals: Rows on which the episode truly ended.
        timeouts: Rows on which the episode was only cut short.
        next_observations: What followed each row. Without them the next row is used, within an episode. With
            them, an episode also ends wherever the next row does not follow on.
        action_log_probs: The logging policy's log-probability of each action.
        action_type: Continuous unless said otherwise; one column stored as integers must say which. With several
            actions, one word or one for each: those that are discrete keep to their logged values.
        action_bounds: The lowest and highest continuous action. By default, the logged range.
        action_choices: The values that a discrete action can take. By default, those logged.
        observation_names: A name for each column of `observations`.
        action_names: A name for each column of `actions`.
        context: The names of observations that no action can move, such as the weather.
        cite: Says where rows came from, for messages. By default they are counted from 0.
    """

    def __init__(
        self,
        observations: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        next_observations: ArrayLike | None = None,
        *,
        action_log_probs: ArrayLike | None = None,
        action_type: ActionType | Sequence[ActionType] | None = None,
        action_bounds: Sequence[ArrayLike | None] | None = None,
        action_choices: Sequence[int] | None = None,
        observation_names: Sequence[str] | None = None,
        action_names: Sequence[str] | None = None,
        context: Sequence[str] = (),
        cite: Callable[[list[int]], list[str]] | None = None,
    ) -> None:
        self.cite = cite or _row_numbers
        optional = {"terminals": terminals, "timeouts": timeouts, "next_observations": next_observations}
        optional["action_log_probs"] = action_log_probs
        given = {"observations": observations, "actions": actions, "rewards": rewards}
        given |= {key: values for key, values in optional.items() if values is not None}
        arrays = {key: columns.numeric(key, values) for key, values in given.items()}
        columns.check_lengths(arrays)

        self.observations = columns.matrix("observations", arrays["observations"])
        self.actions = columns.matrix("actions", arrays["actions"])
        self.rewards = columns.vector("rewards", arrays["rewards"])
        self.action_log_probs = None
        if "action_log_probs" in arrays:
            self.action_log_probs = columns.vector("action_log_probs", arrays["action_log_probs"])
        self._find_ends(arrays)

        self.schema = Schema(
            _names("observation", observation_names, self.observations.shape[1]),
            _names("action", action_names, self.actions.shape[1]),
            context=tuple(context),
        )
        for name in context:
            if name not in self.schema.observations:
                raise unknown("observation", name, self.schema.observations)
        self.bounds_given = action_bounds is not None
        types = kinds(arrays["actions"], "discrete" if action_choices is not None else action_type)
        if types == ["discrete"] or action_choices is not None:
            if self.bounds_given:
                raise InputError("Discrete actions have no bounds. Leave them out.")
            self._set_choices(action_choices)
        else:
            self.schema = self.bounded(*((None, None) if action_bounds is None else action_bounds))
            stepped = [kind == "discrete" for kind in types]
            self.schema = replace(self.schema, levels=levels(self.actions, stepped, self.schema.actions))

        self.source: dict[str, Any] | None = None
        """The path and options that it was read with, if it came from a file."""
        self.family: str | None = None
        """The collection that it belongs to, where that decides how returns are scored."""
        self.env: str | None = None
        """The environment that its file says it came from."""
        self.reference_scores: tuple[float, float] | None = None
        """The returns that its file says should score 0 and 100."""
        self.left_out: dict[str, int] = {}
        """How many of its file's rows were left out, by reason."""
        self.notes: list[str] = []
        """What its reader had to work out."""
        self.new_reward: NewReward | None = None
        """What `relabel` was given, with which simulator runs are then scored too."""
        self.formulas: dict[str, str] = {}
        """The text of the `reward` and of the `terminal`, where they were given as formulas."""
        self.from_table = False
        self.history_given = False
        """Whether the user said how much history to show, even if that was none."""
        self.times: Array | None = None
        """Each row's time, as datetime64 or as a number, for labels."""
        self.time_name: str | None = None
        self.period: float | None = None
        """The typical seconds between rows, where times are dates or clock times."""

    def __len__(self) -> int:
        return len(self.rewards)

    def __repr__(self) -> str:
        sizes = f"{self.observations.shape[1]} observations, {len(self.schema.encoded_actions)} actions"
        return f"Dataset({len(self)} rows, {len(self.returns)} episodes, {sizes})"

    @property
    def ends(self) -> Array:
        """Whether each row is the last of its episode."""
        return np.asarray(self.terminals | self.timeouts)

    @property
    def returns(self) -> Array:
        """The undiscounted return of each episode."""
        return np.add.reduceat(self.rewards, self.starts, dtype=np.float64)

    @property
    def starts(self) -> Array:
        """The first row of each episode."""
        return episodes.starts_of(self.ends)

    @property
    def lengths(self) -> Array:
        """The rows in each episode."""
        return np.diff(self.starts, append=len(self))

    @cached_property
    def observation_scale(self) -> Affine:
        return Affine.of(self.observations)

    @property
    def next_observations(self) -> Array:
        return self.following(slice(None))

    def following(self, rows: slice | Array) -> Array:
        """The next observations of these rows. Where `next_known` is false, the row's own stands in."""
        numbers = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        following = self._next.take(numbers, axis=0, mode="clip")
        missing = ~self.next_known[numbers]
        following[missing] = self.observations[numbers[missing]]
        return following

    @property
    def own_reference(self) -> bool:
        """D4RL's reference scores are never applied to a new reward, or to data from Minari."""
        return self.new_reward is not None or self.family == "minari"

    def reference_for(self, env: str | None) -> tuple[float, float] | None:
        """The returns that score 0 and 100."""
        return self.reference_scores if self.own_reference else tasks.reference_scores(env)

    def relabel(self, reward: str | Reward) -> Self:
        """The same transitions with a new reward.

        `reward` is a formula, or a function of the arrays of observations, actions, next observations and rewards.
        """
        stage = RewardFormula(reward, self.schema) if isinstance(reward, str) else reward
        now = slice(len(self.schema.observations))
        arguments = self.observations[:, now], self.actions, self.next_observations[:, now], self.rewards
        rewards = columns.numeric("the new reward", NewReward([stage])(*arguments, self.ends))
        columns.check_lengths({"observations": self.observations, "the new reward": rewards})
        data = self._derived()
        data.rewards, data.reference_scores = columns.vector("the new reward", rewards), None
        data.new_reward = NewReward([*(self.new_reward.stages if self.new_reward else ()), stage])
        data.formulas = {key: text for key, text in self.formulas.items() if key != "reward"}
        if isinstance(reward, str):
            data.formulas["reward"] = reward
        return data

    def with_history(self, rows: int) -> Self:
        """The same steps with this many past rows, each an observation and its action, behind every observation.

        Before an episode began, its first observation and the mean action stand in.
        """
        if self.schema.history or rows < 1:
            raise InputError("History can be added once, and is at least 1 row.")
        actions = self.schema.encode(self.actions)
        width = self.observations.shape[1] + rows * (self.observations.shape[1] + actions.shape[1])
        check_size(len(self), width, 16 * width * len(self))
        padding, age = actions.mean(0, dtype=np.float64).astype(actions.dtype), episodes.ages(self.ends)
        parts = [self.observations]
        for lag in range(1, rows + 1):
            past = np.arange(len(self)) - np.minimum(age, lag)
            parts += [self.observations[past], np.where((age >= lag)[:, None], actions[past], padding)]
        data = self._derived()
        data.schema = replace(self.schema, history=rows, padding=tuple(padding.tolist()))
        data.observations, data.history_given = np.hstack(parts), True
        data._next = np.hstack(
            [self.next_observations, np.hstack([data.observations, actions])[:, data.schema.carried]]
        )
        return data

    def _derived(self) -> Self:
        data = copy.copy(self)
        data.source = None
        vars(data).pop("observation_scale", None)
        return data

    @property
    def fingerprint(self) -> str:
        """A SHA-256 hash of everything that training reads."""
        schema = self.schema
        meaning = schema.features, schema.encoded_actions, schema.context, schema.low, schema.high
        digest = hashlib.sha256(json.dumps(meaning).encode())
        for array in (self.observations, self.actions, self.rewards, self.terminals, self.timeouts, self._next):
            for chunk in columns.chunks(len(array)):
                digest.update(np.ascontiguousarray(array[chunk]).data)
        return digest.hexdigest()

    def bounded(self, low: ArrayLike | None, high: ArrayLike | None) -> Schema:
        """This dataset's schema with other action bounds, which must hold the logged actions. None means as logged."""
        names, least, most = self.schema.actions, self.actions.min(0), self.actions.max(0)
        low, high = least if low is None else low, most if high is None else high
        try:
            low, high = (np.broadcast_to(np.asarray(bound, float), len(names)) for bound in (low, high))
        except ValueError:
            raise InputError(f"Give one action bound, or one for each of the {len(names)} actions.") from None
        if not np.isfinite([low, high]).all():
            raise InputError("Action bounds must be finite.")
        slack = 1e-3 * np.abs(high - low)
        if (least < low - slack).any() or (most > high + slack).any():
            row, column = np.argwhere((self.actions < low - slack) | (self.actions > high + slack))[0]
            raise InputError(
                f"{names[column]} is {self.actions[row, column]:g} at {self.cite([row])[0]}, outside its bounds of "
                f"{low[column]:g} to {high[column]:g}. Log the action that was applied, or give wider bounds."
            )
        return replace(self.schema, low=tuple(low.tolist()), high=tuple(high.tolist()))

    def _find_ends(self, arrays: dict[str, Array]) -> None:
        self.terminals, self.timeouts = (
            columns.flags(key, arrays[key]) if key in arrays else np.zeros(len(self), bool)
            for key in ("terminals", "timeouts")
        )
        self.timeouts &= ~self.terminals
        if "next_observations" in arrays:
            self._next = columns.matrix("next_observations", arrays["next_observations"])
            if self._next.shape != self.observations.shape:
                sizes = f"{self._next.shape[1]} columns but observations has {self.observations.shape[1]}"
                raise InputError(f"next_observations has {sizes}. They must match.")
            joined = episodes.continues(self.observations, self._next)
            self.next_known = episodes.believable(self.observations, self._next, joined, self.terminals, self.timeouts)
            self.timeouts |= ~joined & ~self.terminals
        else:
            self._next = self.observations[1:]
            self.timeouts[-1] = not self.terminals[-1]
            self.next_known = ~self.ends

    def _set_choices(self, choices: Sequence[int] | None) -> None:
        values = columns.vector("actions", self.actions)
        allowed = np.unique(np.round(values) if choices is None else choices)
        if len(odd := np.flatnonzero(~np.isin(values, allowed))):
            wanted = "whole numbers" if choices is None else f"among {allowed.tolist()}"
            where = self.cite([odd[0]])[0]
            raise InputError(f"The action is {values[odd[0]]:g} at {where}, but discrete actions must be {wanted}.")
        if len(allowed) > MAX_CHOICES:
            raise InputError(
                f"{len(allowed)} discrete actions is over the limit of {MAX_CHOICES}. Are they continuous?"
            )
        self.actions = values.astype(np.int64)
        self.schema = replace(self.schema, choices=tuple(allowed.astype(np.int64).tolist()))


def _row_numbers(rows: list[int]) -> list[str]:
    return [f"row {row}" for row in rows]


def _names(kind: str, names: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"{kind}_{column}" for column in range(count))
    if len(names) != count:
        raise InputError(f"There are {len(names)} {kind} names for {count} columns.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"The {kind} {repeated[0]!r} is named twice.")
    return tuple(str(name) for name in names)
