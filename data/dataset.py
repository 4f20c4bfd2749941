"""Logged transitions in the user's units, checked, with their episode ends worked out."""

import copy
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from leadline.data import columns, episodes, tasks
from leadline.data.actions import bounds, choices, kinds, levels
from leadline.data.footage import Footage, footage_in
from leadline.data.latents import make_room, without_cameras
from leadline.data.limits import check_size
from leadline.data.reading import ActionType, check_time_limit
from leadline.data.relabel import NewReward, Reward, RewardFormula
from leadline.data.scaling import Affine
from leadline.data.schema import Array, Schema
from leadline.data.steps import Cite, Steps, checked_steps
from leadline.errors import InputError, unknown


class Dataset:
    """One row per logged step, in order. The arrays are kept, not copied, so leave them unchanged.

    Args:
        observations: Rows by columns, or a uint8 frame for each row.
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
        next_known: False where one of `next_observations` is only a placeholder.
        time_limit: A terminal after this many rows is a time limit, and 0 means that none is. By default it is found.
        repair: Leave out stand-ins for no reading and frozen readings, cut teleports, and chain shuffled tuples.
        images: Frames for each row from further cameras, by name.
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
        next_known: ArrayLike | None = None,
        time_limit: int | None = None,
        repair: bool = True,
        images: Mapping[str, ArrayLike] | Footage | None = None,
        cite: Cite | None = None,
    ) -> None:
        arguments: dict[str, Any] = {name: value for name, value in locals().items() if name != "self"}
        given = {
            key: arguments[key] for key in columns.PER_ROW if key in columns.PER_ROW[:3] or arguments[key] is not None
        }
        footage, frames_alone = footage_in(given, images)
        arrays = {key: columns.numeric(key, values) for key, values in given.items()}
        columns.check_lengths(arrays)
        check_time_limit(time_limit)
        schema = Schema(
            columns.names("observation", None if frames_alone else observation_names, arrays["observations"][0].size),
            columns.names("action", action_names, arrays["actions"][0].size),
            context=tuple(context),
        )
        if strangers := [name for name in context if name not in schema.observations]:
            raise unknown("observation", strangers[0], schema.observations)
        steps = checked_steps(arrays, schema, cite or _row_numbers, repair)
        steps.measured = not frames_alone
        types = kinds(arrays["actions"], "discrete" if action_choices is not None else action_type)
        if repair:
            steps.doubt_signals(discrete="discrete" in types)
            steps.doubt_payments("reward", steps.rewards)
        steps.settle(repair, time_limit)
        self._adopt(steps)
        self.actions = steps.actions
        arguments["repair"] = False
        self.unrepaired: Callable[[], Dataset] | None
        self.unrepaired = partial(Dataset, **arguments) if steps.notes and not footage else None
        """If anything was repaired, makes the dataset as it was given, on which an earlier version may have trained."""

        self.bounds_given = action_bounds is not None
        if types == ["discrete"] or action_choices is not None:
            if self.bounds_given:
                raise InputError("Discrete actions have no bounds. Leave them out.")
            values = columns.vector("actions", self.actions)
            self.schema = replace(schema, choices=choices(values, action_choices, self.cite))
            self.actions = values.astype(np.int64)
        else:
            self.schema = replace(schema, levels=levels(self.actions, [t == "discrete" for t in types], schema.actions))
            self.schema = self.bounded(*((None, None) if action_bounds is None else action_bounds))

        self.source: dict[str, Any] | None = None
        """The path and options that it was read with, if it came from a file."""
        self.family: str | None = None
        """The collection that it belongs to, where that decides how returns are scored."""
        self.env: str | None = None
        """The environment that its file says it came from."""
        self.env_arguments: dict[str, Any] = {}
        self.env_steps: int | None = None
        """The arguments and the time limit that its file gives that environment."""
        self.reference_scores: tuple[float, float] | None = None
        """The returns that its file says should score 0 and 100."""
        self.left_out = steps.left_out
        """How many rows were left out, by reason."""
        self.notes = steps.notes
        """What had to be worked out or repaired."""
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
        self.footage = footage and footage.take(steps.rows)
        """The frames of each row, if it has cameras."""
        self.encoder: Any = None
        """What has filled in the cameras' columns. Until a run gives it one, they are all 0."""
        if footage:
            make_room(self, footage, frames_alone)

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
        data = self._derived(lambda data: data.relabel(reward))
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
        data = self._derived(lambda data: data.with_history(rows))
        data.schema = replace(self.schema, history=rows, padding=tuple(padding.tolist()))
        data.observations, data.history_given = np.hstack(parts), True
        data._next = np.hstack(
            [self.next_observations, np.hstack([data.observations, actions])[:, data.schema.carried]]
        )
        return data

    def _derived(self, how: Callable[["Dataset"], "Dataset"]) -> Self:
        data = copy.copy(self)
        data.source = None
        if (original := self.unrepaired) is not None:
            data.unrepaired = lambda: how(original())
        vars(data).pop("observation_scale", None)
        return data

    @property
    def fingerprint(self) -> str:
        """A SHA-256 hash of everything that training and evaluation read."""
        return self.digest(self.action_log_probs)

    def digest(self, extra: Array | None = None) -> str:
        """A SHA-256 hash of the transitions and their meaning, and of `extra`. Stored runs hold it."""
        schema = self.schema
        meaning = schema.features, schema.encoded_actions, schema.context, schema.low, schema.high
        digest = hashlib.sha256(json.dumps(meaning).encode())
        arrays = [self.observations, self.actions, self.rewards, self.terminals, self.timeouts, self._next]
        if self.footage:  # The last bits of a latent depend on the machine, so the frames stand for it.
            arrays = [without_cameras(self.observations, schema), *arrays[1:-1], self.footage.checksums()]
        for array in arrays if extra is None else [*arrays, extra]:
            for chunk in columns.chunks(len(array)):
                digest.update(np.ascontiguousarray(array[chunk]).data)
        return digest.hexdigest()

    def bounded(self, low: ArrayLike | None, high: ArrayLike | None) -> Schema:
        """This dataset's schema with other action bounds, which must hold the logged actions. None means as logged."""
        lows, highs = bounds(self.actions, low, high, self.schema.actions, self.cite)
        return replace(self.schema, low=lows, high=highs)

    def _adopt(self, steps: Steps) -> None:
        self.observations, self.rewards = steps.observations, steps.rewards
        self.terminals, self.action_log_probs = steps.terminals, steps.action_log_probs
        self.teleports = steps.teleports
        """The rows after which an episode was cut because its state jumped."""
        cite, positions = steps.cite_given, steps.rows if steps.notes else None
        self.cite: Cite = cite if positions is None else lambda rows: cite(positions[rows].tolist())
        self.timeouts = steps.ends & ~steps.terminals
        if steps.next_observations is None:
            self._next = self.observations[1:]
            self.timeouts[-1] = not self.terminals[-1]
            self.next_known = ~self.ends & steps.next_known
        else:
            self._next = steps.next_observations
            flags = steps.joined, steps.terminals, steps.timeouts, steps.next_known
            self.next_known = episodes.believable(self.observations, self._next, *flags)


def _row_numbers(rows: list[int]) -> list[str]:
    return [f"row {row}" for row in rows]
