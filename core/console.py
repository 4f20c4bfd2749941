"""The terminal. Results go to standard output and everything else to standard error; users' text stays text."""

import io
import json
import os
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

results = Console(markup=False, emoji=False, highlight=False, width=None if os.isatty(1) else 160)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)


def say(message: str) -> None:
    messages.print(message, soft_wrap=True)


def show(message: str) -> None:
    _print_result(message, soft_wrap=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for column, heading in enumerate(headings):
        table.add_column(heading, justify="right" if column else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _print_result(table)


def _print_result(content: str | Table, soft_wrap: bool = False) -> None:
    """Redirected on Windows, output has a narrow encoding. What it lacks is escaped, as on standard error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    results.print(content, soft_wrap=soft_wrap)


def figure(value: float | None) -> str:
    """A number to four significant digits or to the unit, whichever is finer; a dash for none."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def show_json(content: object) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))
