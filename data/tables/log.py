"""A table's rows with their cells understood."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from leadline.data.columns import row_hashes
from leadline.data.formula import plain
from leadline.data.schema import Array
from leadline.data.tables.cells import Chunks, text_of
from leadline.data.tables.numbers import EMPTY
from leadline.data.tables.times import Kind


@dataclass
class Log:
    places: Array
    """Each row's position among the cells that were read, for `cite`."""
    sections: Array
    holes: Array
    labels: Array
    """Episodes, numbered in order of first appearance."""
    times: Array | None
    """Rows by readings."""
    kind: Kind
    cite: Callable[[int], str]
    numbers: dict[str, Array] = field(default_factory=dict)
    unread: dict[str, Array] = field(default_factory=dict)
    """Whether a cell that has no number held text instead."""
    texts: dict[str, Array] = field(default_factory=dict)
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Array) -> "Log":
        if len(rows) == len(self) and (rows == np.arange(len(rows))).all():
            return self

        def each(arrays: dict[str, Array]) -> dict[str, Array]:
            return {name: array[rows] for name, array in arrays.items()}

        return replace(
            self,
            places=self.places[rows],
            sections=self.sections[rows],
            holes=self.holes[rows],
            labels=self.labels[rows],
            times=None if self.times is None else self.times[rows],
            numbers=each(self.numbers),
            unread=each(self.unread),
            texts=each(self.texts),
        )

    def without(self, rows: Array, reason: str, hole: bool = True) -> "Log":
        """Counts the marked rows and leaves them out, as rows that were lost if `hole`."""
        if not rows.any():
            return self
        self.left_out[reason] += int(rows.sum())
        return replace(self, holes=self.holes + hole * np.cumsum(rows)).take(np.flatnonzero(~rows))

    def matrix(self, names: Sequence[str], rows: Array | slice = slice(None)) -> Array:
        matrix = np.empty((len(self.places[rows]), len(names)))
        columns = [self.numbers[name][rows] for name in names]
        for chunk in range(0, len(matrix), 4096):
            matrix[chunk : chunk + 4096] = np.stack([column[chunk : chunk + 4096] for column in columns]).T
        return matrix

    def hashes(self) -> Array:
        """Equal for rows that say the same of the same time."""
        columns = [self.labels, *([] if self.times is None else [self.times[:, 0]]), *self.numbers.values()]
        return row_hashes(*(np.where(np.isnan(column), np.inf, column)[:, None] for column in columns))


def words(chunks: Chunks) -> tuple[Array, Array]:
    """A column's distinct cells in order of first appearance, '' for an empty one, and which each row holds."""
    encoded = text_of(chunks).dictionary_encode()
    spelt = ["" if word in EMPTY else word for word in map(plain, encoded.dictionary.to_pylist())]
    numbered = {word: number for number, word in enumerate(dict.fromkeys(spelt))}
    which = np.array([numbered[word] for word in spelt], np.int64)[encoded.indices.to_numpy()]
    return np.array(list(numbered), object), which
