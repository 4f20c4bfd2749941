"""Tables whose cells have types: Parquet files and data frames. A column of lists becomes one for each position."""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from leadline.data.formula import find
from leadline.data.limits import check_size
from leadline.data.tables.cells import Cells, text_of
from leadline.errors import InputError


class TypedTable:
    separator = ","

    def __init__(self, schema: pa.Schema, rows: int, fetch: Callable[[list[str]], pa.Table]) -> None:
        self.estimated_rows, self.fetch = rows, fetch
        self.sample: list[str] = []
        self.lists: dict[str, list[str]] = {}
        self.origins: dict[str, tuple[str, int | None]] = {}
        self.columns: list[str] = []
        for name, kind in zip(schema.names, schema.types, strict=True):
            if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
                check_size(rows, 1, 8 * rows)
                length = pc.max(pc.list_value_length(fetch([name])[0][:1000])).as_py() or 1
                self.lists[name] = [f"{name}_{i}" for i in range(length)] if length > 1 else [name]
                self.origins |= {part: (name, i) for i, part in enumerate(self.lists[name])}
            else:
                self.origins[name] = name, None
            self.columns += self.lists.get(name, [name])

    @classmethod
    def of_parquet(cls, path: Path) -> Self:
        with parquet.ParquetFile(path) as file:
            schema, rows = file.schema_arrow, file.metadata.num_rows

        def fetch(names: list[str]) -> pa.Table:
            with parquet.ParquetFile(path) as file:
                return file.read(names).select(names)

        return cls(schema, rows, fetch)

    @classmethod
    def of_frame(cls, frame: Any) -> Self:
        if hasattr(frame, "select_dtypes"):  # pandas may mix numbers and text in a column, and Arrow may not.
            frame = frame.astype(
                dict.fromkeys(frame.columns[frame.dtypes == "object"].difference(_lists(frame)), "string")
            )
        elif not hasattr(frame, "__arrow_c_stream__"):
            raise InputError(f"DATA must be a path, a list of paths or a data frame, not {type(frame).__name__}.")
        table = pa.table(frame)
        return cls(table.schema, len(table), table.select)

    def cite(self, place: int) -> str:
        return f"row {place}"

    def read(self, names: Sequence[str], as_text: Collection[str]) -> Cells:
        check_size(self.estimated_rows, len(names), 16 * len(names) * self.estimated_rows)
        origins = {name: self.origins[self.columns[find(name, self.columns)]] for name in names}
        table, columns = self.fetch(list(dict.fromkeys(stored for stored, _ in origins.values()))), {}
        for name, (stored, position) in origins.items():
            column = table[stored].combine_chunks()
            if position is not None:
                if pc.any(pc.not_equal(pc.list_value_length(column), len(self.lists[stored]))).as_py():
                    raise InputError(f"The lists in {stored!r} differ in length. Every row needs the same columns.")
                column = pc.list_element(column, position)
            if pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            columns[name] = [text_of([column]) if pa.types.is_string_view(column.type) else column]
        return Cells(columns, np.arange(len(table)), np.zeros(len(table), int), np.zeros(len(table), int))


def _lists(frame: Any) -> list[str]:
    return [name for name, column in frame.head(1).items() if any(np.ndim(cell) for cell in column)]
