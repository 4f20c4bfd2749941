import gzip
from datetime import datetime, timedelta

import duckdb
import numpy as np
import pytest

from leadline import InputError, load_dataset
from leadline.data.formula import Formula

HEADER = ["Time", "Temp (°C)", "Outside", "Heater (%)", "Note"]
OPTIONS = {"observations": ["Temp (°C)"], "context": ["Outside"], "actions": ["Heater (%)"], "time": "Time"}
OPTIONS["reward"] = '-abs("Temp (°C)" - 1200)'
START = datetime(2025, 3, 11, 6)


def table(date="{:%Y-%m-%d %H:%M:%S}", number="{:.2f}".format, start=START):
    """150 readings half an hour apart, with a gap after the 100th."""
    times = [start + timedelta(minutes=30 * (row + 5 * (row >= 100))) for row in range(150)]
    rows = [
        [date.format(t), number(990 + 2.25 * i), number(i % 7 - 3.5), str(i % 5 * 25), "ok"]
        for i, t in enumerate(times)
    ]
    return [list(HEADER), *rows]


def text(rows, separator=",", ending="\n"):
    return "".join(separator.join(row) + ending for row in rows)


def changed(line, column, value):
    rows = table()
    rows[line - 1][column] = value
    return text(rows)


def european(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log [1].csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(path, **OPTIONS | options)

    return read


def test_a_clean_table(read):
    data = read(text(table()))
    assert (data.observations[2].tolist(), data.actions[2], data.rewards[2]) == ([994.5, -1.5], 50, -205.5)
    assert np.flatnonzero(data.ends).tolist() == [99, 149]
    assert (data.schema.observations, data.schema.context) == (("Temp (°C)", "Outside"), ("Outside",))
    assert (data.schema.low, data.schema.high) == ((0,), (100,))
    assert read(text(table()), action_low=-10, action_high=120).schema.high == (120,)
    assert np.flatnonzero(read(text(table()), max_gap=4 * 3600).ends).tolist() == [149]


def test_a_table_tells_of_its_times_formulas_and_switches(read):
    rows = [HEADER, *([*row[:3], str(i % 2 * 100), "ok"] for i, row in enumerate(table()[1:]))]
    data = read(text(rows), reward="Outside - lag(Outside)", history=0)
    assert (data.period, data.time_name, data.times[1]) == (1800, "Time", np.datetime64("2025-03-11T06:30"))
    assert (data.rewards[[0, 1, 100, 101]].tolist(), data.formulas) == (
        [0, 1, 0, 1],
        {"reward": "Outside - lag(Outside)"},
    )
    assert data.from_table and data.history_given and not read(text(rows)).history_given
    assert (data.schema.levels, read(text(rows), action_type="continuous").schema.levels) == (((0, 100),), ())


SAME = {
    "tabs": text(table(), "\t"),
    "semicolons and decimal commas": text(table(number=lambda value: f"{value:.2f}".replace(".", ",")), ";"),
    "points for thousands": text(table(number=european), ";"),
    "commas for thousands": text(table(number='"{:,.2f}"'.format)),
    "byte-order mark and CRLF": "\ufeff" + text(table(), ending="\r\n"),
    "title": "Boiler 2, March\n# exported; Temp (°C) is the outlet\n\n" + text(table()),
    "blank rows": text([*table()[:9], [""], [""] * 5, ["  "], ["# restart"], *table()[9:], [""]]),
    "letter case and spaces": text([[name.upper() for name in HEADER], *table()[1:]], " , "),
    "a row of totals": text([*table(), ["Total", "173643.75", "-81", "7500", ""]]),
    "quoted": text([[f'"{cell}"' for cell in row] for row in table()]),
    "a separator at the end": text(table(), ending=",\n"),
    "a line break in a note": changed(5, 4, '"two\nlines, here"'),
    "newest first": text([HEADER, *table()[:0:-1]]),
    "day first": text(table("{:%d.%m.%Y %H:%M}")),
    "month first": text(table("{:%m/%d/%y %I:%M %p}")),
    "month names": text(table("{:%d-%b-%Y %H:%M:%S}")),
    "ISO with a zone": text(table("{:%Y-%m-%dT%H:%M:%S}+02:00")),
    "a historian's dates": text(table("{:%d-%b-%y %I:%M:%S %p} CST")),
    "year first with half days": text(table("{:%Y-%m-%d %I:%M %p}")),
    "dates without separators": text(table("{:%Y%m%d%H%M}")),
    "short dates without separators": text(table("{:%y%m%d%H%M}")),
    "clock times": text(table("{:%H:%M}")),
    "clock times without separators": text(table("{:%H%M}")),
    "clock times, newest first": text([HEADER, *table("{:%I:%M %p}")[:0:-1]]),
    "a row of units": text([HEADER, ["UTC+1", "°C", "°C", "%", ""], *table()[1:]]),
    "statistics under the table": text([*table(), [""], ["Max", "1325", "2", "100", ""], ["Peak", "1", "2", "3", ""]]),
    "statistics labelled last": text([*table(), [table()[-1][0], "1325", "2", "100", "Max"]]),
    "empty cells left off": text([row if i % 9 == 0 else row[:4] for i, row in enumerate(table())]),
    "R's row labels": text([HEADER, *([f'"{i}"', *row] for i, row in enumerate(table()) if i)]),
    "NumPy's header": "# " + text(table()),
    "per cent": text([HEADER, *([*row[:3], row[3] + "%", "ok"] for row in table()[1:])]),
    "a stray quote": changed(50, 4, '"6 inch'),
    "two stray quotes": text([[*row[:4], '"' if i in (40, 90) else row[4]] for i, row in enumerate(table())]),
    "exports that overlap": text(table()[:90]) + text([HEADER, *table()[70:]]),
    "joined with other column order": text(table()[:90]) + text([row[::-1] for row in [HEADER, *table()[90:]]]),
    "every row twice": text([HEADER, *(row for row in table()[1:] for _ in range(2))]),
    "gzip": gzip.compress(text(table()).encode()),
    "year first with slashes": text(table("{:%Y/%m/%d %H:%M}")),
}


@pytest.mark.parametrize("form", SAME)
def test_a_table_as_people_save_it_reads_the_same(form, read):
    assert read(SAME[form]).fingerprint == read(text(table())).fingerprint


def test_parquet_reads_the_same(read, tmp_path):
    expected = read(text(table())).fingerprint
    (tmp_path / "plain.csv").write_text(text(table()), encoding="utf-8")
    duckdb.connect().read_csv(str(tmp_path / "plain.csv")).write_parquet(str(tmp_path / "log.parquet"))
    assert load_dataset(tmp_path / "log.parquet", **OPTIONS).fingerprint == expected


def test_what_is_ambiguous_is_asked_about(read):
    dates = text(table("{:%d/%m/%Y %H:%M}", start=datetime(2025, 3, 2)))
    with pytest.raises(InputError, match="day first or month first"):
        read(dates)
    assert len(read(dates, time_format="%d/%m/%Y %H:%M").returns) == 2
    commas = text(table(number=lambda value: "1,250"), ";")
    with pytest.raises(InputError, match="decimals or thousands"):
        read(commas)
    assert [read(commas, decimal=mark).observations[0, 0] for mark in ",."] == [1.25, 1250]


@pytest.mark.parametrize("empty", ["", " ", "NaN", "#N/A"])
@pytest.mark.parametrize("column", [0, 2])
def test_no_transition_spans_a_row_with_an_empty_cell(empty, column, read):
    data = read(changed(12, column, empty))
    assert (len(data), data.left_out) == (149, {f"empty {HEADER[column]}": 1})
    assert np.flatnonzero(~data.next_known).tolist() == [9, 98, 148]
    assert data.cite([9, 10]) == ["line 11", "line 13"]
    assert len(read(changed(12, 4, empty))) == 150


def test_plants_that_log_in_turn_are_pulled_apart(read):
    rows = [[*row[:4], plant] for row in table()[1:] for plant in ("north", "south")]
    assert np.flatnonzero(read(text([HEADER, *rows]), episode="note").ends).tolist() == [99, 149, 249, 299]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text(table()), {"actions": ["Heatr (%)"]}, r"Did you mean 'Heater \(%\)'"),
        (text(table(), ";"), {"actions": []}, "Its columns are: Time, Temp"),
        (text(table()), {"actions": ["Outside"]}, "both an observation and an action"),
        (text(table()), {"reward": "1 / (Outside + 2.5)"}, "no finite value at line 3"),
        (text(table()), {"terminal": "Outside"}, "neither true nor false at line 2"),
        (text(table()), {"action_high": 80}, "is 100 at line 6"),
        ("title\n\n" + text(table(number="{:.1f} K".format)), {}, "'990.0 K' at line 4"),
        (changed(30, 1, "inf"), {}, "infinite at line 30"),
        (changed(30, 1, '"1,5"'), {}, "'1,5' at line 30.*decimal point"),
        (changed(30, 0, "12 noon"), {}, "'12 noon' at line 30"),
        (text([HEADER[:4], *table()[1:]]), {}, "Line 2 has 5 cells"),
        (text(table()[1:]), {}, "no header"),
        ("version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
        (text(table()), {"encoding": "klingon"}, "no text encoding"),
        (text(table()), {"every": "1d"}, "rows, and at least 100"),
        (changed(1, 4, "Outside"), {}, "2 columns named 'Outside'"),
        (text(table()).encode("utf-16"), {}, "not UTF-8.*--encoding"),
        (text([HEADER]), {}, "no rows"),
        ("", {}, "empty"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_tables_get_one_clear_message(content, options, message, read):
    with pytest.raises(InputError, match=rf"log \[1\]\.csv: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("-x^2", -9),
        ("-(x - 1)**2", -4),
        ("2 * -x^2 - -1", -17),
        ("6 / -x", -2),
        ("1e-1 * X", 0.3),
        ('"a""b; --" / 2', 2.5),
        ('a"b; --', 5),
        ("CASE WHEN x > -1 THEN -x^2 ELSE 0 END", -9),
        ("x > 2 and not x > 4", 1),
        ("-greatest(x, 4)", -4),
    ],
)
def test_formulas_mean_what_they_do_on_paper(formula, value):
    columns = {"x": np.array([3.0]), 'a"b; --': np.array([5.0])}
    assert Formula(formula, list(columns))(columns, 1).tolist() == pytest.approx([value])


@pytest.mark.parametrize(
    "formula",
    [
        "(SELECT count(*) FROM read_text('{secret}'))",
        "1); COPY (SELECT 1) TO '{written}'; SELECT (1",
        "1) FROM read_text('{secret}') WHERE (1",
        "__import__('os').system('touch {written}')",
        "current_setting('threads')",
        "avg(x)",
        "lag(x) OVER ()",
        "random()",
        "x --1",
        "1 / -x^2",
    ],
)
def test_formulas_can_only_compute(formula, tmp_path):
    (tmp_path / "secret").write_text("1")
    with pytest.raises(InputError, match="cannot be used"):
        Formula(formula.format(secret=tmp_path / "secret", written=tmp_path / "written"), ["x"])({"x": np.ones(1)}, 1)
    assert not (tmp_path / "written").exists()
