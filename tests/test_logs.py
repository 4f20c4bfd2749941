"""Logs as plants keep them: spoilt, in many files, in long form and at irregular times."""

import zipfile
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from leadline import InputError, load_dataset
from leadline.data.tables import text as text_tables

START = datetime(2026, 10, 22)
HEAD = "Time,Temp,Valve,k,Plant,Note"
OPTIONS = {"observations": ["Temp", "k"], "actions": ["Valve"], "reward": "-Temp", "time": "Time"}


def log(count=400, step=900, plant=0, spelling="%Y-%m-%d %H:%M:%S", offset=0):
    """`k` counts the plant's steps, so any transition on which it does not rise by 1 is false."""
    rng = np.random.default_rng(plant)
    temperatures = 20 + 5 * plant + np.cumsum(rng.normal(0, 0.1, count))
    times = [f"{START + timedelta(seconds=offset + step * i):{spelling}}" for i in range(count)]
    return [
        [times[i], f"{temperatures[i]:.2f}", f"{rng.uniform(0, 100):.1f}", str(i + 1000 * plant), f"P{plant}", "ok"]
        for i in range(count)
    ]


def write(path, rows, head=HEAD):
    path.write_text("".join(f"{line}\n" for line in [head, *map(",".join, rows)]), encoding="utf-8")
    return path


@pytest.fixture
def read(tmp_path):
    return lambda rows, head=HEAD, **options: load_dataset(write(tmp_path / "log.csv", rows, head), **OPTIONS | options)


def steps_of(data):
    return (data.next_observations[:, 1] - data.observations[:, 1])[data.next_known].tolist()


def with_cell(column, value):
    return lambda row: [[*row[:column], value, *row[column + 1 :]]]


# From a row to the lines that take its place. Those in LOSSES lose the row, and the others keep it.
LOSSES = [
    *(with_cell(1, cell) for cell in ("", "#DIV/0!", "Bad Input", "-9999", "NaN", "1e30", "20,5")),
    *(with_cell(2, cell) for cell in ("", "I/O Timeout", "32767")),
    lambda row: [row[:2]],
    lambda row: [["\0\0\0" + row[0], *row[1:]]],
]
HARMLESS = [
    *(with_cell(5, cell) for cell in ('"6 inch', '"', '"a, b"', '"two\nlines"', "#1", "Average", "")),
    lambda row: [row, [""]],
    lambda row: [row, ["# restart"]],
    lambda row: [row, HEAD.split(",")],
]


@pytest.mark.parametrize("seed", range(60))
def test_no_mix_of_spoilings_makes_a_false_transition_or_loses_a_line_uncounted(seed, read, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(text_tables, "BLOCK_CHARACTERS", int(rng.choice([700, 1 << 22])))
    timed, several = rng.random() < 0.7, rng.random() < 0.4
    spelling = rng.choice(["%Y-%m-%d %H:%M", "%d-%b-%y %I:%M:%S %p CST", "%Y%m%d%H%M", "%H:%M"])
    rows = log(spelling=spelling)
    if timed and not several and rng.random() < 0.3:  # Summer time ends.
        rows[200:] = log(spelling=spelling, offset=-3600)[200:]
    if several:
        slower = int(rng.choice([1, 4]))
        others = log(400 // slower, 900 * slower, 1, spelling)
        rows = [each for i, row in enumerate(rows) for each in [row, *[others[i // slower]] * (i % slower == 0)]]
    if timed and rng.random() < 0.4:
        rows.reverse()

    lines, whole, spoilings = [], 0, [*LOSSES, *HARMLESS, *[lambda row: [row, row]] * bool(timed)]
    chosen = rng.choice(len(spoilings), 5)
    for row in rows:
        which = rng.choice(chosen) if rng.random() < 0.04 else None
        lines += [row] if which is None else spoilings[which](row)
        whole += which is None or which >= len(LOSSES)
    lines = [["", "°C", "%", "-", "", ""]] * int(rng.integers(2)) + lines
    lines += [["Max", "99", "100", "399", "", ""], ["Mean", "20", "50", "200", "", ""]] * int(rng.integers(2))

    data = read(lines, time="Time" if timed else None, episode="Plant" if several else None)
    assert set(steps_of(data)) == {1}
    assert len(data) + sum(data.left_out.values()) == sum(line != [""] for line in lines)
    assert len(data) == whole and data.next_known.mean() > 0.85


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("step", [10, 30, 50])
def test_a_clock_that_is_coarser_than_the_steps_keeps_their_order(step, direction, read):
    assert steps_of(read(log(step=step, spelling="%m/%d/%Y %H:%M")[::direction])) == [1] * 399


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_hour_that_comes_twice_is_left_out_of_a_sorted_log(newest_first, read):
    data = read(sorted(log()[:200] + log(offset=-3600)[200:], key=lambda row: row[0], reverse=newest_first))
    assert (steps_of(data), sum(data.left_out.values())) == ([1] * 390, 8)


def test_a_row_missing_under_a_coarse_clock_is_not_spanned(read):
    rows = log(step=10, spelling="%Y-%m-%d %H:%M")
    assert set(steps_of(read(rows[:100] + rows[101:]))) == {1}


@pytest.mark.parametrize(("step", "offset"), [(900, 0), (900, 450), (3600, 0), (13_500, 0), (1300, 7)])
@pytest.mark.parametrize("direction", [1, -1])
def test_plants_that_share_a_table_need_a_label(step, offset, direction, read):
    rows = sorted(log() + log(400 * 900 // step, step, 1, offset=offset))[::direction]
    with pytest.raises(InputError, match="--episode"):
        read(rows)
    assert steps_of(read(rows, episode="Plant")) == [1] * (len(rows) - 2)


def test_labels_in_the_first_column_are_rows(read):
    for label in (lambda i: f"#{i // 50}", lambda i: ["Average", "Max", "Low"][i % 3]):
        rows = [[label(i), *row[1:]] for i, row in enumerate(log())]
        assert steps_of(read(rows, time=None)) == [1] * 399


def test_points_that_may_mark_thousands_are_asked_about(read):
    rows = [[f"{950 + i:,};{i % 7};{i}".replace(",", ".")] for i in range(400)]
    with pytest.raises(InputError, match="--decimal"):
        read(rows, "Temp;Valve;k", time=None)
    assert read(rows, "Temp;Valve;k", time=None, decimal=",").observations[49:52, 0].tolist() == [999, 1000, 1001]


@pytest.mark.parametrize(
    ("cells", "terminal"),
    [
        (("1", "0"), "Note"),
        (("1", ""), "coalesce(Note, 0)"),
        (("Trip ", "RUN"), "Note = 'TRIP'"),
        (("TRIP", ""), "Note IN ('TRIP', 'FAULT')"),
        (("high level", ""), "Note IS NOT NULL"),
    ],
)
def test_a_trip_is_terminal_though_its_row_has_no_action(cells, terminal, read):
    rows = [[*row[:5], cells[i % 50 != 49]] for i, row in enumerate(log())]
    for row in rows[49::50]:
        row[2] = ""
    data = read(rows, terminal=terminal)
    assert np.flatnonzero(data.terminals).tolist() == list(range(49, 400, 50))
    assert (data.actions[49] == data.actions[48]).all() and steps_of(data) == [1] * 392


def test_a_formula_over_done_may_still_be_a_time_limit(read):
    rows, head = [[*row[:5], str(i % 50 == 49)] for i, row in enumerate(log())], HEAD.replace("Note", "is_done")
    data = read(rows, head, terminal="is_done = 'true'")
    assert (len(data.returns), data.terminals.sum()) == (8, 0)


def test_a_terminal_that_looks_back_stops_at_the_last_one(read):
    assert np.flatnonzero(read(log(), terminal="k > 393 AND k - lag(k) = 1").terminals).tolist() == [394, 396, 398]


def test_files_folders_globs_and_frames_read_as_one_table(read, tmp_path):
    rows, folder = log(), tmp_path / "days"
    expected = read(rows).fingerprint
    folder.mkdir()
    paths = [write(folder / f"day{day + 8}.csv", rows[100 * day : 100 * day + 100]) for day in range(4)]
    columns = dict(zip(HEAD.split(","), zip(*rows, strict=True), strict=True))
    frame = pa.table(columns | {"Time": pa.array(columns["Time"]).cast(pa.timestamp("ns"))})
    for source in (frame, [frame[:150], frame[150:]], paths[::-1], folder / "day*.csv", folder):
        data = load_dataset(source, **OPTIONS)
        assert data.fingerprint == expected
    assert data.cite([100]) == ["line 2 of day9.csv"]
    assert load_dataset(folder, **OPTIONS | {"time": None}).observations[:, 1].tolist() == list(range(400))

    write(folder / "other plant.csv", log(100, plant=1, offset=1))
    assert load_dataset(data.source["path"], **data.source["options"]).fingerprint == expected
    assert set(steps_of(load_dataset(folder, **OPTIONS))) == {1}


def test_a_workbook_and_another_encoding_read_the_same_and_a_zip_says_what_to_do(read, tmp_path):
    rows = log()
    expected = read(rows).fingerprint
    (tmp_path / "wide.csv").write_text((tmp_path / "log.csv").read_text(), encoding="utf-16")
    assert load_dataset(tmp_path / "wide.csv", encoding="utf-16", **OPTIONS).fingerprint == expected

    def cell(text):
        is_number = text.replace(".", "").isdigit()
        return f"<c><v>{text}</v></c>" if is_number else f'<c t="inlineStr"><is><t>{text}</t></is></c>'

    sheet = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in [HEAD.split(","), *rows])
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="a" Type="{}/{}" Target="{}"/></Relationships>'.format
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as book:
        book.writestr("_rels/.rels", link(kind, "officeDocument", "xl/workbook.xml"))
        book.writestr("xl/_rels/workbook.xml.rels", link(kind, "worksheet", "worksheets/sheet1.xml"))
        book.writestr("xl/workbook.xml", '<workbook><sheets><sheet name="Log" r:id="a"/></sheets></workbook>')
        book.writestr("xl/worksheets/sheet1.xml", f"<worksheet><sheetData>{sheet}</sheetData></worksheet>")
    assert load_dataset(tmp_path / "log.xlsx", **OPTIONS).fingerprint == expected

    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.write(tmp_path / "log.csv", "log.csv")
    with pytest.raises(InputError, match="Unzip it"):
        load_dataset(tmp_path / "log.zip", **OPTIONS)


@pytest.mark.parametrize("every", [None, "15min"])
def test_long_form_reads_as_its_wide_table(every, read):
    rows = log()
    rows[70][1] = "Bad Input"
    lines = [[row[0], tag, row[at], "Good"] for at, tag in enumerate(HEAD.split(",")) if at for row in rows]
    assert read(lines, "Time,Tag,Value,Quality", every=every).fingerprint == read(rows).fingerprint


def test_long_form_with_like_tags_first_and_an_hour_that_comes_twice(read):
    rows = log(200, 600) + log(400, 600, offset=-3600)[200:]
    lines = [[tag, row[0], row[at]] for row in rows for at, tag in enumerate(["Total flow", "TT1", "TT2"], 1)]
    data = read(lines, "Tag,Time,Avg", observations=["Total flow", "TT2"], actions=["TT1"], reward="1")
    assert steps_of(data) == [1] * 386 and data.left_out == {"a time through which the clock went twice": 36}


@pytest.mark.parametrize("long", [False, True])
def test_resampling_holds_the_last_report_but_not_over_a_gap(long, read):
    """Each tag reports its own time, in seconds. Nothing is logged for an hour, and later one sensor is silent."""
    rng = np.random.default_rng(0)
    reports = {tag: np.cumsum(rng.integers(10, 70, 800)) for tag in ("Temp", "Valve", "k")}
    reports = {tag: times[(times < 10_000) | ((times > 13_600) & (times < 30_000))] for tag, times in reports.items()}
    reports["Temp"] = reports["Temp"][(reports["Temp"] < 20_000) | (reports["Temp"] > 23_000)]
    events = sorted((int(time), tag) for tag, times in reports.items() for time in times)
    lines = [
        [str(START + timedelta(seconds=t)), *([tag, str(t)] if long else [str(t) * (tag == each) for each in reports])]
        for t, tag in events
    ]
    data = read(lines, "Time,Tag,Value" if long else "Time,Temp,Valve,k", every="1min")
    grid = (data.times - np.datetime64(START)) / np.timedelta64(1, "s")
    for values, times in zip([data.observations[:, 0], *data.actions.T], reports.values(), strict=False):
        assert (values == times[np.searchsorted(times, grid, "right") - 1]).all()
    assert (len(data.returns), data.period) == (3, 60) and (np.diff(grid)[data.next_known[:-1]] == 60).all()
    assert (grid - data.observations[:, 0]).max() < 300 and len(data) > 380


def test_irregular_times_ask_to_be_resampled_and_keep_a_trip_between_ticks(read):
    rows, times = log(), np.cumsum(np.random.default_rng(0).exponential(60, 400))
    for row, time in zip(rows, times, strict=True):
        row[0] = f"{time:.3f}"
    with pytest.raises(InputError, match="--every"):
        read(rows)
    assert read(rows, every="1min", terminal="k % 90 = 89").terminals.sum() >= 4
