"""A spreadsheet's workbook, read as the CSV that its sheet would be with every value in full."""

import csv
import io
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from leadline.data.formula import find, plain
from leadline.data.reading import Reading
from leadline.data.tables.text import TextTable
from leadline.errors import InputError
from leadline.extras import needs_extra

with needs_extra("tables", "Reading a workbook"):
    from python_calamine import CalamineError, CalamineWorkbook


def open_workbook(path: Path, wanted: Sequence[str], reading: Reading) -> TextTable:
    """The sheet that has the most of the `wanted` columns."""
    try:
        book = CalamineWorkbook.from_path(str(path))
        names = book.sheet_names
        if reading.sheet is not None:
            if plain(reading.sheet) not in map(plain, names):
                raise InputError(f"There is no sheet {reading.sheet!r}. Choose from: {', '.join(names)}.")
            names = [names[find(reading.sheet, names)]]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
        texts = {name: _as_csv(sheet.to_python(skip_empty_area=False)) for name, sheet in sheets.items()}
    except CalamineError as error:
        raise InputError(f"It is damaged, or is not the workbook that its name says ({error}).") from error

    def table(text: str) -> TextTable:
        return TextTable(lambda: io.StringIO(text), len(text), wanted, reading)

    found = {}
    for name, text in texts.items():
        with suppress(InputError):
            found[name] = len(set(map(plain, wanted)) & set(map(plain, table(text).columns)))
    best = [name for name in found if found[name] == max(found.values())] or names[:1]
    if len(best) > 1 and found[best[0]]:
        raise InputError(f"The sheets {', '.join(best)} all have these columns. Name one with --sheet.")
    return table(texts[best[0]])


def _as_csv(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_spelt(cell) for cell in row] for row in rows)
    return text.getvalue()


def _spelt(cell: object) -> str:
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    return " ".join(str(cell).split()).removesuffix(".0" if isinstance(cell, float) else "")
