"""Numbers and dates as people spell them. Where two readings remain, the user is asked and nothing is guessed."""

import re
from collections.abc import Callable

import duckdb
import numpy as np

from leadline.data.schema import Array
from leadline.errors import InputError

Cite = Callable[[int], str]

EMPTY = "('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', 'nat', '-', '--', '?')"
_TRUE, _FALSE = "('true', 'yes', 'on', 't', 'y')", "('false', 'no', 'off', 'f', 'n')"


def filled(column: Array) -> Array:
    return np.asarray(np.ma.filled(column, np.nan), np.float64)


def _tidy(cell: str) -> str:
    return rf"lower(replace(regexp_replace({cell}, '^[\s\pZ]+|[\s\pZ]+$', '', 'g'), chr(8722), '-'))"


def number(cell: str, decimal: str) -> str:
    """SQL for a text cell's number with this decimal mark: NaN if the cell is empty, NULL if it is not a number."""
    group = "." if decimal == "," else ","
    marks = rf"[\{group}''\pZ]"
    grouped = rf"[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+(\{decimal}\d*)?"
    simple = f"CASE WHEN NOT contains({cell}, '{group}') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"
    text = _tidy(f"coalesce({cell}, '')")
    return f"""coalesce({simple}, CASE
        WHEN {text} IN {EMPTY} THEN 'nan'::DOUBLE WHEN {text} IN {_TRUE} THEN 1 WHEN {text} IN {_FALSE} THEN 0
        WHEN regexp_full_match({text}, '{grouped}')
            THEN try_cast(replace(regexp_replace({text}, '{marks}', '', 'g'), ',', '.') AS DOUBLE)
        WHEN NOT contains({text}, '{group}') THEN try_cast(replace({text}, ',', '.') AS DOUBLE) END)"""


def _date_formats() -> list[list[str]]:
    """Families of formats. Formats within one cannot disagree; separators have been turned into spaces."""
    clocks = ["", *(f" {c}" for c in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p"))]
    named = [f"{date} {year}" for date in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%y", "%Y")]
    families = [["%d %m %y", "%d %m %Y"], ["%m %d %y", "%m %d %Y"], named]
    return [[date + clock for date in dates for clock in clocks] for dates in families]


def seconds(connection: duckdb.DuckDBPyConnection, source: str, cell: str, form: str | None, cite: Cite) -> Array:
    """Every reading of a text column that makes dates or clock times of all its cells, a row each, in seconds."""
    connection.execute("SET TimeZone = 'UTC'")
    spaced = rf"regexp_replace({cell}, '^(\w+)[-/. ]+(\w+)[-/., ]+(\d+)[T, ]*', '\1 \2 \3 ')"
    spaced = rf"trim(regexp_replace({spaced}, '(\d)\s*([AaPp][Mm])$', '\1 \2'))"
    year_first = rf"CASE WHEN regexp_matches({cell}, '^\s*\d{{4}}\D') THEN {cell} END"
    iso = rf"regexp_replace(trim({year_first}), '^(\d+)[/.](\d+)[/.]', '\1-\2-')"
    stages: list[list[tuple[str, list[object]]]] = [
        [(f"try_cast({iso} AS TIMESTAMPTZ)", [])],
        [(f"CASE WHEN regexp_full_match(trim({cell}), '[\\d:.]+') THEN try_cast({cell} AS INTERVAL) END", [])],
        [(f"try_strptime({spaced}, $1)", [family]) for family in _date_formats()],
    ]
    if form is not None:
        stages = [[(f"try_strptime(trim({cell}), $1)", [form])]]
    is_empty = f"{_tidy(f'coalesce({cell}, chr(32))')} IN {EMPTY}"
    furthest = 0
    for stage in stages:
        readings = []
        for moment, parameters in stage:
            query = f"SELECT coalesce(epoch({moment}), CASE WHEN {is_empty} THEN 'nan'::DOUBLE END) FROM {source}"
            for limit in (" LIMIT 1000", ""):  # A wrong spelling is slow to try, and usually shows at once.
                (values,) = connection.execute(query + limit, parameters).fetchnumpy().values()
                if (unread := np.ma.getmaskarray(values)).any():
                    furthest = max(furthest, int(unread.argmax()))
                    break
            else:
                readings.append(filled(values))
        if readings:
            return np.stack(readings)
    [(text,)] = connection.execute(f"SELECT {cell} FROM {source} LIMIT 1 OFFSET {furthest}").fetchall()
    raise InputError(
        f"The time {text!r} at {cite(furthest)} cannot be read, or is spelt unlike those before it. "
        "Correct it, or give its spelling, as in --time-format '%d/%m/%Y %H:%M'."
    )


def decimal_mark(cells: list[str]) -> str:
    """The mark that these cells use. 1,234 alone could be either."""
    with_comma = [cell for cell in map(str.strip, cells) if re.fullmatch(r"[+\-\u2212]?[\d.\s']*,[\d,.eE+-]+", cell)]
    if not with_comma:
        return "."
    thousands = re.compile(r"[+\-\u2212]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
    if not all(map(thousands.fullmatch, with_comma)):
        return ","
    unmistakable_point = re.compile(r"\s*[+-]?((0?|\d{4,}|[\d,]*,\d{3})\.\d+|\d+\.(\d{1,2}|\d{4,}))\s*")
    if any(map(unmistakable_point.fullmatch, cells)) or any(cell.count(",") > 1 for cell in with_comma):
        return "."
    raise InputError(
        f"In {with_comma[0]!r} the comma could mark decimals or thousands. Say which, with --decimal , or --decimal ."
    )
