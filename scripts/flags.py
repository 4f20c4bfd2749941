"""From a function's signature and a config's fields to flags, and from flags or a TOML file to their values."""

from __future__ import annotations

import argparse
import inspect
import tomllib
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from leadline.errors import InputError

if TYPE_CHECKING:
    from leadline.engine.config import Config

# A formula may start with a minus, which would pass for a flag.
_FORMULAS = ("--reward", "--terminal", "--limit")
# What Python takes as a path or an object is text here.
_TEXTS = ["out", "run", "init", "dynamics", "policy", "judge", "model", "uncertainty", "method"]
_TEXTS += ["reward_function", "terminal_function"]
_NOT_FLAGS = ("options", "settings", "callback")


def early(arguments: Sequence[str], name: str) -> str | None:
    """The value of a flag on which the other flags depend."""
    parser = argparse.ArgumentParser(prog="leadline", add_help=False, allow_abbrev=False)
    parser.add_argument(f"--{name}")
    value: str | None = getattr(parser.parse_known_args(arguments)[0], name)
    return value


def with_config_file(arguments: list[str]) -> list[str]:
    """The arguments, and a flag for each entry of the file named by --config that they do not give themselves."""
    if (path := early(arguments, "config")) is None:
        return arguments
    try:
        entries = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8 ({error}).") from error
    flags = []
    for key, value in entries.items():
        name = key.replace("_", "-")
        if _named(name, arguments):
            continue
        if isinstance(value, dict) and name == "sweep":
            value = [f"{swept}={','.join(map(str, _listed(values)))}" for swept, values in value.items()]
        if isinstance(value, bool):
            flags.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, dict):
            raise InputError(f"{path} has a table [{key}]. Only [sweep] is one: put the other settings above it.")
        else:
            flags += [f"--{name}", *map(str, _listed(value))]
    return arguments + flags


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _named(name: str, arguments: Sequence[str]) -> bool:
    name = name.replace("_", "-")
    return any(each.split("=")[0].replace("_", "-") in (f"--{name}", f"--no-{name}") for each in arguments)


def parse(program: str, function: Callable[..., Any], config: Config | None, arguments: list[str]) -> dict[str, Any]:
    """The function's own arguments, then whichever options for reading DATA and settings of `config` were given."""
    import tyro

    from leadline.data.reading import Reading

    flags = _flags_of(function)
    groups: dict[str, Any] = (
        {"reading": Reading()} if {"data", "options"} <= set(inspect.signature(function).parameters) else {}
    )
    if config is not None:
        groups["settings"] = _settings_of(config, flags)
    for name, default in groups.items():
        flags[name] = Annotated[type(default), tyro.conf.OmitArgPrefixes], default
    flags["config"] = Annotated[str | None, tyro.conf.arg(help="A TOML file of any of these flags.")], None

    def gather(**given: Any) -> dict[str, Any]:
        return given

    only = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        inspect.Parameter(name, only, annotation=hint, default=value) for name, (hint, value) in flags.items()
    ]
    vars(gather)["__signature__"] = inspect.Signature(parameters)
    gather.__doc__, gather.__annotations__ = function.__doc__, {name: hint for name, (hint, _) in flags.items()}
    joined: list[str] = []
    for argument in arguments:
        is_formula = joined and joined[-1] in _FORMULAS and argument.startswith("-")
        joined.append(f"{joined.pop()}={argument}" if is_formula else argument)
    given = tyro.cli(gather, prog=program, args=joined)

    del given["config"]
    for group in groups:
        given |= {name: value for name, value in vars(given.pop(group)).items() if _named(name, joined)}
    if "limit" in given:
        given["limit"] = [text for group in given["limit"] for text in group]
    if "sweep" in given:
        given["sweep"] = _sweep([text for group in given["sweep"] for text in group])
    if isinstance(paths := given.get("data"), list):
        if not paths:
            raise InputError("Name the data: a file, a folder, or several.")
        given["data"] = paths if len(paths) > 1 else paths[0]
    return given


def _flags_of(function: Callable[..., Any]) -> dict[str, tuple[Any, Any]]:
    """Each argument's type on the command line, and its default. The first is positional, unless it has one."""
    from tyro.conf import Positional, UseAppendAction, arg

    hints, flags = get_type_hints(function), dict[str, tuple[Any, Any]]()
    for name, parameter in inspect.signature(function).parameters.items():
        hint, default = hints[name], parameter.default
        if name in _NOT_FLAGS or (name == "method" and default is parameter.empty):
            continue
        if name == "sweep":
            hint, default = Annotated[list[list[str]], UseAppendAction, arg(metavar="NAME=A,B,C ...")], []
        elif name == "limit":
            hint, default = Annotated[list[list[str]], UseAppendAction, arg(metavar="FORMULA ...")], []
        elif name == "max_move":
            hint = tuple[float, ...]
        elif name == "using":
            hint = Annotated[tuple[str, ...], arg(metavar="MODULE:NAME ...")]
        elif name in (*_TEXTS, "data", "runs"):
            hint = str if name in _TEXTS else list[str]
            hint = hint | None if default is None else hint
        if not flags and default is parameter.empty:
            hint = Annotated[hint, Positional, arg(metavar="RUN ..." if name == "runs" else name.upper())]
        flags[name] = hint, default
    return flags


def _settings_of(config: Config, taken: Container[str]) -> Any:
    """All of its parts' settings as the fields of one dataclass, each with its docstring as its help."""
    from dataclasses import make_dataclass

    from docstring_parser import parse_from_object
    from tyro.conf import arg

    classes = [base for part in config.parts().values() for base in reversed(type(part).__mro__[:-1])]
    helps = {each.arg_name: each.description for base in classes for each in parse_from_object(base).params}
    fields = [
        (name, Annotated[str if name in _TEXTS else hint, arg(help=helps.get(name))], config.values()[name])
        for name, hint in config.hints().items()
        if name not in taken
    ]
    return make_dataclass("Settings", fields, frozen=True, namespace={"__doc__": "The settings."})()


def _sweep(texts: Sequence[str]) -> dict[str, list[float]]:
    sweep = {}
    for text in texts:
        name, _, values = text.partition("=")
        if name in sweep:
            raise InputError(f"{name} is swept twice. Give all of its values at once.")
        try:
            sweep[name] = [float(value) for value in values.split(",")]
        except ValueError:
            raise InputError(f"--sweep takes a setting and numbers, as in penalty=0.5,1,2, not {text!r}.") from None
    return sweep
