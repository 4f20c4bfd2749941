"""Times as people spell them, in seconds. Dates that could have the day or the month first get both readings."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leadline.data.formula import connect
from leadline.data.schema import Array
from leadline.data.tables.cells import Chunks, marks, text_of
from leadline.data.tables.header import is_number
from leadline.errors import InputError

DAY = 86_400
Kind = Literal["dates", "clock", "numbers"]
_ZONE = r"(?i)^(.*\d:\d\d[\d:.,+-]*(?: ?[ap]m)?) +\(?(?:[b-oq-z][a-z_/]+|[ap][a-z_/]{2,})\)?$"
_SUMMER = r" \(?([A-Z]{1,2}DT|[CEW]EST|BST|MESZ)\)?$"


@dataclass(frozen=True)
class Times:
    readings: Array
    """A row for each way in which the column could be read. NaN where it holds no time."""
    kind: Kind


def holds_numbers(chunks: Chunks, form: str | None) -> bool:
    cells = [cell for chunk in chunks[:3] for cell in text_of([chunk[:100]]).to_pylist() if any(map(str.isdigit, cell))]
    is_temporal = any(pa.types.is_temporal(chunk.type) for chunk in chunks)
    looks_so = sum(is_number(cell) and cell.count(".") < 2 for cell in cells) >= len(cells) / 2
    return form is None and not is_temporal and looks_so


def from_numbers(values: Array) -> Times:
    """Whole numbers may be dates or clock times without their separators, such as 202610220015 or 235930."""
    known = values[~np.isnan(values)]
    if not len(known) or (known % 1).any() or known.min() < 0:
        return Times(values[None], "numbers")
    digits = len(f"{known.max():.0f}")
    for century, lengths in ((0, (8, 10, 12, 14)), (20, (6, 8, 10, 12))):
        if digits in lengths and (stamps := _compact_dates(known + century * 10**digits)) is not None:
            seconds = np.full(len(values), np.nan)
            seconds[~np.isnan(values)] = stamps
            if not century or _unevenness(seconds) < _unevenness(values):
                return Times(seconds[None], "dates")
    if 100 <= known.max() < 240_000 and (known % 100 < 60).all() and (known % 10_000 < 6000).all():
        clock = values * (100 if known.max() < 2400 else 1)
        seconds = clock // 10_000 * 3600 + clock // 100 % 100 * 60 + clock % 100
        if _unevenness(seconds) < _unevenness(values):
            return Times(seconds[None], "clock")
    return Times(values[None], "numbers")


def _compact_dates(numbers: Array) -> Array | None:
    """Seconds, if every number is a year followed by pairs of digits that make a date."""
    stamps = numbers.astype(np.int64) * 10 ** (14 - len(f"{numbers.max():.0f}"))
    if stamps.min() < 19 * 10**12 or stamps.max() >= 21 * 10**12:
        return None
    text = pa.array(stamps).cast(pa.string())
    parsed = pc.strptime(text, "%Y%m%d%H%M%S", "s", error_is_null=True)
    if parsed.null_count or not pc.all(pc.equal(pc.strftime(parsed, "%Y%m%d%H%M%S"), text)).as_py():
        return None
    return np.asarray(parsed.cast(pa.int64()).to_numpy())


def _unevenness(times: Array) -> int:
    steps = np.diff(np.unique(times[~np.isnan(times)]))
    return int(np.count_nonzero(steps != np.median(steps))) if len(steps) else 0


def from_cells(chunks: Chunks, form: str | None, cite: Callable[[int], str]) -> Times:
    if all(pa.types.is_duration(chunk.type) for chunk in chunks):
        return Times(_seconds(chunks, pa.duration("us")), "clock")
    if all(pa.types.is_timestamp(chunk.type) for chunk in chunks):
        return Times(_seconds(chunks, pa.timestamp("us")), "dates")
    text = text_of(chunks)
    text = pc.if_else(pc.match_substring_regex(text, r"^[^#]*\d"), text, None)
    if form is None:
        with suppress(pa.ArrowInvalid):
            return Times(_seconds([text], pa.timestamp("us")), "dates")
    # A zone's name is ambiguous, but only its change to and from summer time matters.
    summer = np.zeros(len(text), bool)
    if form is None and pc.any(pc.match_substring_regex(text, r"[A-Za-z)]$")).as_py():
        has_offset = marks(pc.match_substring_regex(text, r":\d\d(\.\d+)? ?[+-]\d"))
        summer = marks(pc.match_substring_regex(text, _SUMMER)) & ~has_offset
        text = pc.replace_substring_regex(text, _ZONE, r"\1")
    readings = _parsed(text, form, cite) - 3600 * (summer & ~summer.all())
    is_clock = not pc.any(
        pc.match_substring_regex(text.drop_null()[:100], r"\d[-/ .]+\w+[-/., ]+\d|\d{6}[T ]")
    ).as_py() and not (form and "%d" in form)
    if is_clock and (form or np.nanmin(readings) < 0):
        readings = readings % DAY
    return Times(readings, "clock" if is_clock else "dates")


def _seconds(chunks: Chunks, unit: pa.DataType) -> Array:
    counts = [chunk.cast(unit, safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False) for chunk in chunks]
    return np.asarray(np.concatenate(counts)[None] / 1e6)


def _stages() -> list[list[tuple[str, list[object]]]]:
    """SQL, with its parameters, for each reading to try. Readings within a stage can disagree."""
    clocks = ["%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M:%S.%f %p"]
    named = [f"{date} {year}" for date in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%y", "%Y")]
    families = [["%d %m %y", "%d %m %Y"], ["%m %d %y", "%m %d %Y"], [*named, "%Y %m %d"]]
    formats = [[f"{date} {clock}".strip() for date in dates for clock in ("", *clocks)] for dates in families]
    half_day = r"regexp_replace(time, '(\d)\s*([AaPp][Mm])$', '\1 \2')"
    spaced = rf"trim(regexp_replace({half_day}, '^(\w+)[-/. ]+(\w+)[-/., ]+(\d+)[T, ]*', '\1 \2 \3 '))"
    year_first = r"CASE WHEN regexp_matches(time, '^\d{4}\D') THEN time END"
    iso = rf"regexp_replace({year_first}, '^(\d+)[/.](\d+)[/.]', '\1-\2-')"
    unmistakable = rf"CASE WHEN NOT regexp_matches(time, '^\d{{1,2}}[-/. ]+\d') THEN {spaced} END"
    return [
        [(f"CASE WHEN NOT regexp_matches(time, '[AaPp][Mm]$') THEN try_cast({iso} AS TIMESTAMPTZ) END", [])],
        [(r"CASE WHEN regexp_full_match(time, '\d+:[\d:.]+') THEN try_cast(time AS INTERVAL) END", [])],
        [(f"try_strptime({half_day}, $1)", [clocks[3:]])],
        [
            (f"try_strptime({text}, $1)", [family])
            for text, family in zip((spaced, spaced, unmistakable), formats, strict=True)
        ],
        [(r"try_strptime(time, $1)", [["%Y%m%dT%H%M%S", "%Y%m%d %H%M%S", "%Y%m%d %H:%M:%S", "%Y%m%d_%H%M%S"]])],
    ]


def _parsed(text: pa.Array, form: str | None, cite: Callable[[int], str]) -> Array:
    connection, furthest = connect(), 0
    connection.execute("SET TimeZone = 'UTC'")
    connection.register("cells", pa.table({"time": text}))
    for stage in _stages() if form is None else [[("try_strptime(time, $1)", [form])]]:
        readings = []
        for moment, parameters in stage:
            query = f"SELECT coalesce(epoch({moment}), CASE WHEN time IS NULL THEN 'nan'::DOUBLE END) FROM cells"
            for limit in (" LIMIT 1000", ""):  # A wrong spelling is slow to try, and usually shows at once.
                (values,) = connection.execute(query + limit, parameters).fetchnumpy().values()
                if (unread := np.ma.getmaskarray(values)).any():
                    furthest = max(furthest, int(unread.argmax()))
                    break
            else:
                readings.append(np.asarray(values, np.float64))
        if readings:
            return np.stack(readings)
    raise InputError(
        f"The time {text[furthest].as_py()!r} at {cite(furthest)} cannot be read, or is spelt unlike those before it. "
        "Correct it, or give its spelling, as in --time-format '%d/%m/%Y %H:%M'."
    )
