"""The one exception for mistakes that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Its message names the cause and the fix. The command line prints it and exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one if it looks misspelt."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"There is no {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
