"""Size limits, checked from a file's header so that a refusal is quick."""

from leadline.errors import InputError
from leadline.host import free_memory

MAX_ROWS = 500_000_000
MAX_COLUMNS = 20_000
# The arrays themselves, the scaled copy that training reads, and room to work.
MEMORY_FACTOR = 2.5


def check_size(rows: int, columns: int, array_bytes: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(
            f"It has about {rows:,} rows of {columns:,} values, over the limit of {MAX_ROWS:,} rows and "
            f"{MAX_COLUMNS:,} values. Use a part of it."
        )
    needed, free = MEMORY_FACTOR * array_bytes, free_memory()
    if needed > free:
        raise InputError(
            f"Its {rows:,} rows or so need about {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. "
            "Use a part of it, or a larger machine."
        )
