"""The options for reading a dataset. The command line shows them without importing any reader."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

import numpy as np

from leadline.errors import InputError, unknown

ActionType = Literal["continuous", "discrete"]
# What a reader returns: the arguments of `Dataset`.
Contents = dict[str, Any]
# The options that choose an encoder. They also apply to a Dataset that is already in memory.
ENCODING = ("latents", "encoder", "encoder_steps")
MAX_LATENTS = 256
_UNITS = {
    "ms": 1e-3,
    ",s,sec,second,seconds": 1,
    "m,min,mins,minute,minutes": 60,
    "h,hr,hour,hours": 3600,
    "d,day,days": 86_400,
}


def action_types(given: ActionType | Sequence[ActionType] | None) -> tuple[ActionType, ...]:
    words: tuple[Any, ...] = () if given is None else tuple(np.ravel(given).tolist())
    if wrong := [word for word in words if word not in get_args(ActionType)]:
        raise unknown("action type", str(wrong[0]), get_args(ActionType))
    return words


def check_time_limit(rows: int | None) -> None:
    if rows is not None and not (isinstance(rows, int | np.integer) and rows >= 0):
        raise InputError(f"--time-limit is a whole number of rows, or 0 for none, not {rows!r}.")


def duration(text: str) -> float:
    """Seconds, from a spelling such as 30s or 1min. A bare number is left as it is."""
    match = re.fullmatch(r"\s*(\d*\.?\d+)?\s*([a-z]*)\s*", str(text).lower())
    units = [size for names, size in _UNITS.items() if match and match[2] in names.split(",")]
    if not (match and units and match[0].strip() and float(match[1] or 1) > 0):
        raise InputError(f"--every takes a length of time, such as 500ms, 30s, 1min, 2h or 1d, not {text!r}.")
    return float(match[1] or 1) * units[0]


@dataclass(frozen=True)
class Reading:
    """How to read DATA. A table needs observations, actions and a reward."""

    observations: Sequence[str] = ()
    """The columns that the policy sees. For Minari, robomimic and arrays with cameras, the keys to keep."""
    actions: Sequence[str] = ()
    """The columns that the policy sets."""
    reward: str | None = None
    """A column, or a formula over columns. For formats that have a reward, this replaces it."""
    terminal: str | None = None
    """A column or formula that is true on rows where an episode truly ended."""
    episode: str | None = None
    """A column that tells episodes apart."""
    time: str | None = None
    """A column of times. A gap in it ends an episode."""
    context: Sequence[str] = ()
    """Columns that the policy sees but cannot influence, such as weather and set points."""
    history: int | None = None
    """Past rows to show the policy and the model, for plants that answer late. 0 means none."""
    action_type: Sequence[ActionType] = ()
    """One word, or one per action. Continuous, unless the file says otherwise or a table logs only two values."""
    action_low: Sequence[float] = ()
    """The lowest action allowed: one number, or one per action. By default, the lowest logged."""
    action_high: Sequence[float] = ()
    """The highest action allowed."""
    max_gap: float | None = None
    """The longest step in time within an episode, in seconds if times are dates. By default, 1.5 typical steps."""
    time_format: str | None = None
    """How dates are spelt, such as %d/%m/%Y %H:%M. Needed only where that is ambiguous."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Needed only where that is ambiguous."""
    encoding: str | None = None
    """The encoding of text that is not UTF-8, such as cp1252 or utf-16."""
    sheet: str | None = None
    """Which sheet of a workbook to read. Needed only where several have the columns."""
    every: str | None = None
    """Resample at this step, such as 30s or 1min, holding each column's last value."""
    value_column: str | None = None
    """In a table with a line for each time and tag, the column of values. Needed only where that is ambiguous."""
    next_observations: Sequence[str] = ()
    """In a table of whole transitions, the columns that hold what followed: one for each observation."""
    time_limit: int | None = None
    """A terminal after this many rows is only a time limit; 0 means that none is. By default it is worked out."""
    repair: bool = True
    """Leave out stand-ins for no reading, frozen readings and repeated rows, cut teleports and check the order."""
    images: Sequence[str] = ()
    """The cameras to use beside the other observations. Frames that are the observations themselves need no name."""
    latents: int | None = None
    """The most numbers in which the encoder describes a row's frames. By default 12."""
    encoder: str | None = None
    """The Hugging Face id or folder of a pretrained vision model. It stays frozen, and its features replace pixels."""
    encoder_steps: int | None = None
    """Updates of the encoder. By default one for every five rows, but between 1,000 and 6,000."""

    def __post_init__(self) -> None:
        for name in ("observations", "actions", "context", "next_observations", "images"):
            object.__setattr__(self, name, tuple(map(str, np.ravel(getattr(self, name)).tolist())))
        for name in ("action_low", "action_high"):
            object.__setattr__(self, name, tuple(np.ravel(getattr(self, name)).tolist()))
        object.__setattr__(self, "action_type", action_types(self.action_type))
        if self.history is not None and self.history < 0:
            raise InputError(f"--history must be at least 0, not {self.history}.")
        check_time_limit(self.time_limit)
        for name, most in (("latents", MAX_LATENTS), ("encoder_steps", 10**9)):
            if (count := getattr(self, name)) is not None and not (isinstance(count, int) and 1 <= count <= most):
                raise InputError(f"--{name.replace('_', '-')} is a whole number from 1 to {most:,}, not {count!r}.")
        if self.every is not None:
            duration(self.every)
        if self.max_gap is not None and not self.max_gap > 0:
            raise InputError(f"--max-gap must be above 0, not {self.max_gap}.")

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}

    def refuse(self, names: Sequence[str], kind: str) -> None:
        """An option that cannot take effect is an error, not something to ignore."""
        if useless := [name for name in self.given() if name in names]:
            raise InputError(f"--{useless[0].replace('_', '-')} does not apply to {kind}. Leave it out.")
