"""Logs as a plant's model reads them: windows of recent rows, newest first."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages, evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array

MOST_ROWS = 40_000
Values = TypeVar("Values", bound=Any)
# An output follows a column if their correlation is over this.
FOLLOWS = 0.5


@dataclass(frozen=True)
class Window:
    """A flat list of recent values: the newest row's `width` columns, then the `lagged` ones of each earlier row."""

    history: int
    width: int
    lagged: list[int]

    @cached_property
    def lags(self) -> Array:
        return np.repeat(np.arange(self.history + 1), [self.width, *[len(self.lagged)] * self.history])

    @cached_property
    def columns(self) -> Array:
        return np.array([*range(self.width), *self.lagged * self.history])

    @cached_property
    def carried(self) -> list[int]:
        """Where each past value of the next window is found in this one."""
        return [*self.lagged, *range(self.width, len(self.lags))][: len(self.lags) - self.width]


class Log:
    """A row is the observations, context included, and then the encoded action. All are standardised."""

    def __init__(self, data: Dataset, scale: Affine | None = None, most: int | None = None) -> None:
        """With `most`, it holds only that many of the first rows."""
        schema, seen = data.schema, len(data.schema.observations)
        rows = np.hstack([data.observations[:most, :seen], schema.encode(data.actions[:most])])
        self.data, self.scale = data, scale or Affine.of(rows)
        self.rows, self.ages = self.scale.apply(rows), ages(data.ends[:most])
        self.next = self.scale[:seen].apply(data.following(slice(most))[:, :seen])
        self.context = [column for column, name in enumerate(schema.observations) if name in schema.context]
        self.outputs = [column for column in range(seen) if column not in self.context]
        self.actions = list(range(seen, rows.shape[1]))
        self.changes = (self.next - self.rows[:, :seen])[:, self.outputs]

    @cached_property
    def moving(self) -> Array:
        """For each column, the share of steps within an episode at which it changes."""
        within = evenly(np.flatnonzero(self.ages > 0), 10 * MOST_ROWS)
        return np.asarray((self.rows[within] != self.rows[within - 1]).sum(0) / max(1, len(within)))

    @cached_property
    def set_points(self) -> dict[int, int]:
        """From each set point to its output. The reward subtracts them, or one stays near the other."""
        names, (shift, scale) = self.data.schema.observations, (self.scale.shift, self.scale.scale)
        formula = re.sub(r'\s|"|next_', "", self.data.formulas.get("reward", "").lower())

        def subtracted(first: int, second: int) -> bool:
            words = (re.escape(re.sub(r"\s", "", names[column].lower())) for column in (first, second))
            return bool(re.search(r"(?<![\w*/]){}-{}(?![\w*/^])".format(*words), formula))

        stated = {c: o for c in self.context for o in self.outputs if subtracted(c, o) or subtracted(o, c)}
        near = {c: o for c, o in self._correlated.items() if abs(shift[c] - shift[o]) <= 2 * scale[o] > scale[c] / 1.5}
        return {c: o for c, o in near.items() if o not in stated.values()} | stated

    @cached_property
    def followed(self) -> dict[int, int]:
        """The same, and any other context that an output follows."""
        return self._correlated | self.set_points

    @cached_property
    def _correlated(self) -> dict[int, int]:
        rows = evenly(self.rows, MOST_ROWS)
        correlations = rows[:, self.context].T @ rows[:, self.outputs] / len(rows)
        pairs = zip(self.context, correlations, strict=True)
        return {column: self.outputs[own.argmax()] for column, own in pairs if own.max() > FOLLOWS}

    def usable(self, history: int) -> Array:
        """Whether each row has that much of a past, and a known next row."""
        return np.asarray(self.data.next_known[: len(self.ages)] & (self.ages >= history))

    def window(self, history: int) -> Window:
        """Context that never moves within an episode has no past worth keeping."""
        lagged = [c for c in range(self.rows.shape[1]) if c not in self.context or self.moving[c] > 0]
        return Window(history, self.rows.shape[1], lagged)

    def read(self, rows: Array, window: Window) -> Array:
        """These rows' windows."""
        return gather(self.rows, self.ages, rows, window.lags, window.columns, self.actions[0])


def gather(rows: Values, ages: Values, numbers: Values, lags: Values, columns: Values, first_action: int) -> Values:
    """Windows, from arrays or tensors. Before an episode began, its first observation and the mean action stand in."""
    age = ages[numbers][..., None]
    is_logged = (columns < first_action) | (lags <= age)
    windows: Values = rows[numbers[..., None] - lags.clip(max=age), columns] * is_logged
    return windows
