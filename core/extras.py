"""Optional dependencies: imported when used, and named in the error when missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from leadline.errors import InputError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports that an extra provides."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the `{extra}` extra ({error}). In Leadline's folder, run: pip install '.[{extra}]'"
        ) from error
