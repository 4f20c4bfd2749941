"""Rows at equal steps of time from reports at any times, holding each value until the next, but never over a gap."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from leadline.data.limits import check_size
from leadline.data.reading import Reading, duration
from leadline.data.schema import Array
from leadline.data.tables.log import Log
from leadline.data.tables.order import SEVERAL_PLANTS, either_way
from leadline.errors import InputError


def reported(log: Log, name: str) -> Array:
    if name in log.numbers:
        return np.asarray(~np.isnan(log.numbers[name]) | log.unread[name])
    return np.asarray(log.texts[name] != None)  # noqa: E711


def seconds_of(log: Log, reading: Reading) -> Array:
    assert log.times is not None
    if not np.allclose(np.diff(log.times, axis=0), np.diff(log.times[:, :1], axis=0)):
        raise either_way(reading)
    return np.asarray(log.times[:, 0])


def by_time_and_tag(log: Log, reading: Reading) -> Log:
    """A long-form log sorted by time, less any stretch through which a tag's clock went twice."""
    times, twice = seconds_of(log, reading), np.zeros(len(log), bool)
    for name in {**log.numbers, **log.texts}:
        rows = np.flatnonzero(reported(log, name))
        values = log.numbers.get(name, log.texts.get(name))
        assert values is not None
        ranked = rows[np.lexsort((times[rows], log.labels[rows]))]
        shared = (np.diff(times[ranked]) == 0) & (np.diff(log.labels[ranked]) == 0)
        if np.count_nonzero(shared & (values[ranked][1:] != values[ranked][:-1])) > len(rows) / 4 and not reading.every:
            raise InputError(f"{name!r} often has two values at one time. {SEVERAL_PLANTS} Or resample, with --every.")
        rows = rows[np.argsort(log.labels[rows], kind="stable")]
        steps = np.diff(times[rows]) * (np.diff(log.labels[rows]) == 0) * (np.diff(log.sections[rows]) == 0)
        against = np.flatnonzero(steps * np.sign(np.sign(steps).sum()) < 0)
        for at in against if len(against) < len(rows) / 50 else ():
            low, high = sorted(times[rows[at : at + 2]])
            if not np.isin(log.take(rows[at + 1 : at + 2]).hashes(), log.take(rows[: at + 1]).hashes())[0]:
                twice |= (log.labels == log.labels[rows[at]]) & (times >= low) & (times <= high)
    log = log.without(twice, "a time through which the clock went twice")
    log = log.take(np.lexsort((times[~twice], log.labels)))
    return replace(log, sections=np.zeros(len(log), int), holes=np.zeros(len(log), int))


def side_by_side(log: Log) -> Log:
    """One row for each time in a sorted long-form log."""
    assert log.times is not None
    last = np.r_[(np.diff(log.times[:, 0]) != 0) | (np.diff(log.labels) != 0), True]
    merged = _held(log, last, {**log.numbers, **log.texts}).take(np.flatnonzero(last))
    merged.notes.append(f"{len(log):,} lines of tags and values make {len(merged):,} rows. See also --every.")
    return merged


def resampled(
    log: Log,
    breaks: Array,
    held: Collection[str],
    sensors: Collection[str],
    terminal: Callable[[Log, Array], Array],
    reading: Reading,
) -> tuple[Log, Array, Array]:
    """The rows, whether a break follows each, and whether the episode truly ended between each and the next.

    The `held` columns keep their last value through blanks, but `sensors` only for about as long as they usually do.
    """
    times, every = seconds_of(log, reading), _step(log, reading)
    steps = np.r_[np.diff(times), 0]
    breaks = breaks | (steps < 0) | (steps > (reading.max_gap or _longest_wait(steps[~breaks], every)))
    breaks[-1] = True

    # A report stands for the ticks from its own time up to that of the next report.
    origin = np.floor(times.min() / every) * every
    ticks = (times - origin) / every
    slack = 1e-6 + 4 * np.spacing(np.abs(times).max()) / every
    first = np.ceil(ticks - slack)
    counts = np.maximum(np.where(breaks, np.floor(ticks + slack) + 1, np.roll(first, -1)) - first, 0)
    check_size(int(counts.sum()), len(log.numbers), 16 * len(log.numbers) * int(counts.sum()))
    source = np.repeat(np.arange(len(log)), counts.astype(np.int64))
    if len(source) < 2:
        raise InputError(
            f"No stretch of it is as long as --every {reading.every}. If times are numbers but not seconds, "
            "give a bare number in their own unit."
        )
    grid = origin + every * (first[source] + np.arange(len(source)) - (np.cumsum(counts) - counts)[source])

    filled = _held(log, breaks, held)
    rows = replace(filled.take(source), times=grid[:, None])
    rows.numbers = dict(rows.numbers)
    for name in sensors:
        at = np.flatnonzero(reported(log, name))
        if len(at) >= 20:
            wait = max(_longest_wait(np.diff(times[at]), every), reading.max_gap or 0)
            age = grid - times[at[np.maximum(np.searchsorted(at, source, "right") - 1, 0)]]
            rows.numbers[name] = np.where(age > wait, np.nan, rows.numbers[name])

    stretch = np.cumsum(np.r_[0, breaks[:-1]])
    ends = np.r_[np.diff(stretch[source]) != 0, True]
    flagged, missed = terminal(filled, breaks) & ((steps != 0) | breaks), np.zeros(len(source), bool)
    unseen = np.flatnonzero(flagged & (counts == 0))
    before = np.searchsorted(source, unseen) - 1
    missed[before[(before >= 0) & (stretch[source[before]] == stretch[unseen])]] = True
    missed &= ends | ~np.roll(flagged[source], -1)
    rows.notes.append(f"{len(log):,} lines were resampled to {len(rows):,} rows, one every {reading.every}.")
    return rows, ends, missed


def _step(log: Log, reading: Reading) -> float:
    """In the units of the times. Numbers are seconds, unless they are so large that they count from 1970 in less."""
    assert log.times is not None and reading.every is not None
    every = duration(reading.every)
    if log.kind == "numbers" and str(reading.every).strip()[-1].isalpha():
        return float(every * 1000 ** max(0, int(np.log10(max(abs(log.times[0, 0]), 1)) - 8) // 3))
    return every


def _longest_wait(steps: Array, every: float) -> float:
    """The longest silence that is not a gap: 1.5 steps if reports are regular, and more the less regular they are."""
    if not (steps > 0).any():
        return every
    short, typical, long = np.quantile(steps[steps > 0], [0.1, 0.5, 0.9])
    return float(max(1.5 * typical, long + 3.5 * (long - short), every))


def _held(log: Log, breaks: Array, names: Collection[str]) -> Log:
    position = np.arange(len(log))
    start = np.maximum.accumulate(np.where(np.r_[True, breaks[:-1]], position, 0))
    filled = replace(log, numbers=dict(log.numbers), unread=dict(log.unread), texts=dict(log.texts))
    for name in names:
        last = np.maximum(np.maximum.accumulate(np.where(reported(log, name), position, 0)), start)
        for arrays in (filled.numbers, filled.unread, filled.texts):
            if name in arrays:
                arrays[name] = arrays[name][last]
    filled.texts = {name: np.where(text == None, "", text) for name, text in filled.texts.items()}  # noqa: E711
    return filled
