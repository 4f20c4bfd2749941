"""What every kind of table gives: the cells of its rows, and an account of the lines that are not rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leadline.data.schema import Array

Chunks = list[pa.Array]


@dataclass
class Cells:
    columns: dict[str, Chunks]
    """A chunk is text, unless its type is beyond doubt."""
    places: Array
    """Each row's line or row number."""
    sections: Array
    """Rises at each new file, and at each header that is repeated."""
    holes: Array
    """Rises wherever a row may have been lost."""
    left_out: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def joined(cls, parts: Sequence["Cells"], apart: bool) -> "Cells":
        """With `apart`, each part counted its sections and holes from 0, and begins a section."""

        def rising(arrays: list[Array]) -> Array:
            offsets = np.cumsum([0, *(apart * (array.max(initial=0) + 1) for array in arrays[:-1])])
            return np.concatenate([array + offset for array, offset in zip(arrays, offsets, strict=True)])

        return cls(
            {name: [chunk for part in parts for chunk in part.columns[name]] for name in parts[0].columns},
            np.concatenate([part.places for part in parts]),
            rising([part.sections for part in parts]),
            np.cumsum(np.concatenate([np.diff(part.holes, prepend=0) for part in parts]))
            if apart
            else np.concatenate([part.holes for part in parts]),
            sum((part.left_out for part in parts), Counter()),
        )

    def only(self, kept: Array) -> "Cells":
        columns = {name: filtered(chunks, kept) for name, chunks in self.columns.items()}
        return Cells(columns, self.places[kept], self.sections[kept], self.holes[kept], self.left_out.copy())


class Table(Protocol):
    columns: list[str]
    lists: dict[str, list[str]]
    """The columns that each column of lists became."""
    separator: str
    estimated_rows: int
    sample: list[str]
    """Cells of every column from the first rows, which may show the decimal mark."""

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        """The columns with these names. Those in `as_text` are never taken for numbers."""

    def cite(self, place: int) -> str:
        """As a person would look for it."""


def filtered(chunks: Chunks, kept: Array) -> Chunks:
    stops = np.cumsum([len(chunk) for chunk in chunks])
    return [chunk.filter(kept[stop - len(chunk) : stop]) for chunk, stop in zip(chunks, stops, strict=True)]


def text_of(chunks: Chunks) -> pa.Array:
    """One array of trimmed text, with '' for an empty cell."""
    whole = pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in chunks] or [pa.array([], pa.large_string())])
    return pc.utf8_trim_whitespace(whole.fill_null(""))


def marks(flags: pa.Array) -> Array:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False))
