"""Dataclasses to JSON and back, checked against their type hints."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np

from leadline.data.schema import Array


def to_json(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: to_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {name: to_json(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def from_json(hint: Any, value: Any, name: str = "it") -> Any:
    """`value` as the type `hint`. A `ValueError` names the field that does not fit."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any or (origin is Literal and value in arguments):
        return value
    if hint == Array and isinstance(value, list):
        return np.array(value)
    if origin in (Union, UnionType):
        for option in arguments[1:]:
            with suppress(ValueError):
                return from_json(option, value, name)
        return from_json(arguments[0], value, name)
    if origin in (list, tuple) and isinstance(value, list):
        return origin(from_json(arguments[0], each, name) for each in value)
    if origin is dict and isinstance(value, dict):
        return {key: from_json(arguments[1], each, key) for key, each in value.items()}
    if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, dict):
        for field in fields(hint):
            if field.name not in value and field.default is field.default_factory is MISSING:
                raise ValueError(f"{field.name} is missing")
        hints, given = get_type_hints(hint), [field.name for field in fields(hint) if field.name in value]
        return hint(**{key: from_json(hints[key], value[key], key) for key in given})
    if type(value) is hint or (hint is float and type(value) is int):
        return value
    raise ValueError(f"{name} cannot be {value!r}")
