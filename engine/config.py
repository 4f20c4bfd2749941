"""A method's settings: declared once, as a frozen dataclass that is also its command line and its help."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Literal, Self, get_args, get_origin, get_type_hints

from leadline.engine.options import Preset
from leadline.errors import InputError, unknown


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf

    def __str__(self) -> str:
        return f"at least {self.low:g}" if self.high == math.inf else f"between {self.low:g} and {self.high:g}"


PER_MEMBER = "may differ between members"

# Settings of these types become tensors with one value per member: they can be swept, and never cause a recompile.
Weight = Annotated[float, Range(0), PER_MEMBER]
Positive = Annotated[float, Range(1e-12), PER_MEMBER]
Fraction = Annotated[float, Range(0, 1), PER_MEMBER]
Discount = Annotated[float, Range(0, 0.99999), PER_MEMBER]
Length = Annotated[int, Range(1), PER_MEMBER]
# This one fixes a shape, so all members of a run share it.
Size = Annotated[int, Range(1)]
Depth = Annotated[int, Range(1, 1000)]


@dataclass(frozen=True)
class Config:
    """The base of every method's settings. `PAPER` holds what `--preset paper` changes."""

    PAPER: ClassVar[Mapping[str, Any]] = {}

    def __post_init__(self) -> None:
        for name, hint in self.hints().items():
            object.__setattr__(self, name, _checked(name, getattr(self, name), hint))

    @classmethod
    def preset(cls, name: Preset) -> Self:
        return cls(**preset_settings(name, cls.PAPER))

    def parts(self) -> dict[str, "Config"]:
        """The configs whose fields its settings are."""
        return {"config": self}

    def values(self) -> dict[str, Any]:
        """Every setting, by name."""
        return {name: getattr(self, name) for name in self.hints()}

    def hints(self) -> dict[str, Any]:
        config: type = type(self)
        return _hints(config)

    def per_member(self) -> list[str]:
        """The names of the settings that may differ between the members of a run."""
        return [name for name, hint in self.hints().items() if PER_MEMBER in get_args(hint)]

    def ignored(self) -> set[str]:
        """The settings that the values of others leave without effect."""
        return set()

    def refuse(self, ignored: Collection[str], settings: Mapping[str, Any], swept: Iterable[str], whose: str) -> None:
        """A setting that cannot take effect is an error, unless it is left as it is here."""
        changed = [name for name, value in settings.items() if value != self.values()[name]]
        for name in [*changed, *swept]:
            if name in ignored:
                raise InputError(f"--{name.replace('_', '-')} has no effect on {whose}. Leave it out.")

    def changed(self, settings: Mapping[str, Any]) -> Self:
        self.check_names(settings)
        return replace(self, **settings)

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.hints():
                raise unknown("setting", name, self.hints())


def preset_settings(name: Preset, paper: Mapping[str, Any]) -> Mapping[str, Any]:
    if name not in get_args(Preset):
        raise unknown("preset", name, get_args(Preset))
    return paper if name == "paper" else {}


@cache
def _hints(config: type) -> dict[str, Any]:
    hints = get_type_hints(config, include_extras=True)
    return {field.name: hints[field.name] for field in fields(config)}


def _checked(name: str, value: Any, hint: Any) -> Any:
    if type(None) in get_args(hint):
        return None if value is None else _checked(name, value, get_args(hint)[0])
    if get_origin(hint) is Literal and value not in get_args(hint):
        raise unknown(name, str(value), get_args(hint))
    if hint is bool and not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    if get_origin(hint) is not Annotated:
        return value
    kind, allowed, *_ = get_args(hint)
    is_number = isinstance(value, Real) and math.isfinite(value) and allowed.low <= value <= allowed.high
    if not is_number or (kind is int and not (isinstance(value, Integral) or float(value).is_integer())):
        raise InputError(f"{name} must be a {'whole ' * (kind is int)}number, {allowed}, not {value!r}.")
    return kind(value)
