"""Open each kind of table."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from leadline.data.reading import Reading
from leadline.data.tables.cells import Table
from leadline.data.tables.text import TextTable
from leadline.errors import InputError

# Roughly how much longer a log is than its gzip file.
_COMPRESSION = 3


def open_tables(paths: Sequence[Path], kinds: Sequence[str], reading: Reading) -> dict[str, Table]:
    """By title. A folder stands for its Parquet files, as in a LeRobot dataset."""
    files: dict[Path, str] = {}
    for path, kind in zip(paths, kinds, strict=True):
        folder = path / "data" if (path / "meta").is_dir() else path
        files |= dict.fromkeys(sorted(folder.rglob("*.parquet")) if path.is_dir() else [path], kind)
    if "workbook" not in kinds:
        reading.refuse(["sheet"], "a file that is not a workbook")
    tables, unique = {}, len({path.name for path in files}) == len(files)
    for path, kind in files.items():
        try:
            if len(files) == 1 or path.stat().st_size:  # A day on which nothing was logged.
                tables[path.name if unique else str(path)] = _open(path, kind, reading)
        except InputError as error:
            raise InputError(f"In {path.name}: {error}" if len(files) > 1 else str(error)) from error.__cause__
    if not tables:
        raise InputError("Every file is empty.")
    return {title: table for title, table in tables.items() if table.estimated_rows} or tables


def _open(path: Path, kind: str, reading: Reading) -> Table:
    wanted = [*reading.observations, *reading.actions, *reading.context, *filter(None, (reading.time, reading.episode))]
    if kind == "parquet":
        from leadline.data.tables.typed import TypedTable

        return TypedTable.of_parquet(path)
    if kind == "workbook":
        from leadline.data.tables.workbook import open_workbook

        return open_workbook(path, wanted, reading)
    encoding = reading.encoding or "utf-8"

    def opened() -> TextIO:
        try:
            return gzip.open(path, "rt", encoding=encoding) if kind == "gzip" else path.open(encoding=encoding)
        except LookupError:
            raise InputError(f"There is no text encoding {encoding!r}. Try cp1252, utf-16 or shift_jis.") from None

    return TextTable(opened, path.stat().st_size * (_COMPRESSION if kind == "gzip" else 1), wanted, reading)
