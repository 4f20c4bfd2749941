"""What every kind of table offers."""

from collections.abc import Sequence
from typing import Protocol

from leadline.data.schema import Array


class Table(Protocol):
    columns: list[str]
    dated: bool

    def read(self, numbers: Sequence[str], episode: str | None, time: str | None) -> dict[str, Array]:
        """A float64 array for each of `numbers`, NaN where a cell is empty.

        The episode column comes as numbers under `EPISODE`. The time column comes in seconds under `TIME`, with a
        row for each way in which it could be read.
        """

    def cite(self, rows: Sequence[int]) -> list[str]:
        """Where these of the rows read are in the file, as a person would look for them."""


EPISODE, TIME = "\0episode", "\0time"


def episode_number(column: str) -> str:
    """SQL for a number that is equal where the labels in a column are."""
    label = f"nullif(lower(trim({column}::VARCHAR)), '')"
    return f"CASE WHEN {label} IS NOT NULL THEN (hash({label}) >> 11)::DOUBLE END"
