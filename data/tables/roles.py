"""Which column plays which part."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leadline.data.formula import Formula, find, plain
from leadline.data.reading import Reading
from leadline.data.schema import Array
from leadline.data.tables.cells import Table
from leadline.data.tables.log import Log
from leadline.errors import InputError

LEROBOT = {"observations": ("observation.state",), "actions": ("action",), "episode": "episode_index"}
_NO_CAUSE = {"done", "dones", "end", "last", "terminal", "terminals", "step", "timestep"}


def with_lists(table: Table, reading: Reading) -> Reading:
    """Fill in LeRobot's usual columns, and let a list's name stand for all of its parts."""
    if table.lists and {"observation.state", "action", "episode_index"} <= {*table.lists, *table.columns}:
        usual: dict[str, Any] = LEROBOT | ({"reward": "next.reward"} if "next.reward" in table.columns else {})
        if reading.images:  # A goal image can stand in for a reward.
            usual.setdefault("reward", "0")
        reading = Reading(**usual | reading.given())
    lists = {plain(name): parts for name, parts in table.lists.items()}
    expanded: dict[str, Any] = {
        option: [part for name in getattr(reading, option) for part in lists.get(plain(name), [name])]
        for option in ("observations", "actions", "context", "next_observations")
    }
    return replace(reading, **expanded)


class Roles:
    """`seen` and `controlled` map the table's names to the user's spelling of them."""

    def __init__(self, columns: Sequence[str], reading: Reading) -> None:
        if not (reading.observations and reading.actions and reading.reward):
            raise InputError(
                "A table needs --observations COLUMN ..., --actions COLUMN ... and --reward FORMULA. "
                f"Its columns are: {', '.join(columns)}."
            )

        def own(names: Sequence[str]) -> dict[str, str]:
            return {columns[find(name, columns)]: name for name in names}

        observations, context = own(reading.observations), own(reading.context)
        self.seen = observations | {name: spelt for name, spelt in context.items() if name not in observations}
        self.controlled, self.context = own(reading.actions), list(context)
        self.state = [name for name in self.seen if name not in context] or list(self.seen)
        if both := [name for name in self.seen if name in self.controlled]:
            raise InputError(f"{both[0]!r} is both an observation and an action. For past actions, use --history.")
        following = list(own(reading.next_observations))
        if len(following) not in (0, len(observations), len(self.seen)):
            raise InputError(f"Give {len(observations)} --next-observations, one for each observation, in their order.")
        self.following = dict(zip(self.seen, following, strict=False))

        self.reward = Formula(reading.reward, columns)
        self.terminal = Formula(reading.terminal, columns) if reading.terminal else None
        formulas = [self.reward, *filter(None, [self.terminal])]
        inputs = [each for formula in formulas for each in formula.inputs]
        self.required = list(dict.fromkeys([*self.seen, *self.controlled, *(c for f in formulas for c in f.required)]))
        """The columns without which a row is left out."""
        self.numbers = list(dict.fromkeys([*self.required, *following, *(i.column for i in inputs if not i.text)]))
        self.texts = list(dict.fromkeys(each.column for each in inputs if each.text))
        others = (each.column for each in inputs if not each.text and each.column not in self.seen | self.controlled)
        self.only_in_formulas = list(dict.fromkeys(others))

        terminal = self.terminal
        self.ends_by_condition = terminal is not None and terminal.tree["class"] != "COLUMN_REF"
        words = re.findall("[a-z]+", plain(" ".join(terminal.columns if terminal else ())))
        self.ends_by_count = bool(_NO_CAUSE.intersection(words))
        """Whether the terminal reads a flag or a counter that says only that an episode is over, and not why."""

    def rewards(self, log: Log, ends: Array) -> Array:
        return self.reward(log.numbers, len(log), ends, log.texts)

    def terminals(self, log: Log, breaks: Array) -> Array:
        """NaN where it cannot be told. Lags stop at terminals, so a formula with them is taken until it settles."""
        values = np.zeros(len(log))
        while self.terminal is not None:
            before, values = values, self.terminal(log.numbers, len(log), breaks | (values == 1), log.texts)
            if not self.terminal.lag or ((before == 1) == (values == 1)).all():
                break
        for name in self.terminal.required if self.terminal else ():
            values = np.where(np.isnan(log.numbers[name]), np.nan, values)
        return values
