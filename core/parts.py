"""Parts that users bring: methods, models, uncertainty measures and functions.

A run stores only their names, and opening it never imports what its files name. The caller passes each part again, or
an installed package offers it through an entry point in the group `leadline`.
"""

import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from leadline.errors import InputError, unknown

# Parts of the user's own, as objects or as `module:name`.
Using = Sequence[Any]


def name_of(part: Any) -> str:
    """What a run's files call it."""
    if isinstance(part, str):
        return part
    return str(getattr(part, "__dict__", {}).get("name") or getattr(part, "__name__", type(part).__name__))


def imported(part: Any) -> Any:
    """What a `module:name` that the user has typed stands for. The module may be in the working directory."""
    if not isinstance(part, str) or ":" not in part:
        return part
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return resolve_name(part)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{part!r} cannot be imported ({error}). Name it as module:name.") from error


def offered(name: str, using: Using = ()) -> Any:
    """The part of this name among `using`, or else from an installed package, or else None."""
    for part in map(imported, using):
        if name_of(part) == name and not isinstance(part, str):
            return part
    return next((point.load() for point in entry_points(group="leadline", name=name)), None)


def chosen(what: str, part: Any, built_in: Iterable[str] = ()) -> Any:
    """A part as the user gave it. The name of a built-in one stays a name."""
    part = imported(part)
    if not isinstance(part, str) or part in built_in:
        return part
    if (found := offered(part)) is None:
        raise unknown(what, part, [*built_in, "your own, as module:name"])
    return found


def missing(what: str, name: str) -> InputError:
    return InputError(
        f"This needs the {what} {name!r}, which is not built in. Pass it again, with --using module:name "
        "(using=[...] in Python)."
    )


def needed(what: str, name: str, using: Using) -> Any:
    """The part that a run's files name."""
    if (found := offered(name, using)) is None:
        raise missing(what, name)
    return found


def distinct(*parts: Any) -> Using:
    """Those that are objects. A run tells them apart by name alone."""
    objects = [part for part in parts if part is not None and not isinstance(part, str)]
    names = list(map(name_of, objects))
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two parts of this run are both called {twice[0]}. Give each a name of its own.")
    return objects
