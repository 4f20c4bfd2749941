"""The one exception for mistakes that a user can fix."""

from collections.abc import Iterable
from difflib import SequenceMatcher


class InputError(ValueError):
    """Its message names the cause and the fix. The command line prints it and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one if it looks misspelt."""
    known = list(known)
    likeness = {each: SequenceMatcher(None, each, name).ratio() for each in known}
    nearest = max(known, key=likeness.__getitem__, default="")
    hint = f" Did you mean {nearest!r}?" if likeness.get(nearest, 0) >= 0.6 else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
