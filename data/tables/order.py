"""Put a log's rows in order, and find where one step does not lead to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leadline.data.episodes import runs
from leadline.data.reading import Reading
from leadline.data.schema import Array
from leadline.data.tables import plants
from leadline.data.tables.log import Log
from leadline.data.tables.times import DAY
from leadline.errors import InputError

SEVERAL_PLANTS = "If several plants or runs share the table, name the column that tells them apart, with --episode."


@dataclass
class Order:
    rows: Array
    breaks: Array
    """Whether the row after each of `rows` cannot follow on from it, whatever their times."""
    lost: Array
    """Whether a row may have been lost between the two."""
    steps: Array
    """The time between the two."""
    shuffled: bool


def arranged(log: Log, state: Sequence[str], reading: Reading) -> tuple[Log, Array]:
    """The log in order, and whether each row is followed by a break. `state` are the columns of the plant's state."""
    if log.times is None:
        rows = np.argsort(log.labels, kind="stable") if _in_turn(log.labels) else np.arange(len(log))
        log = log.take(rows)
        return log, _changes(log.labels) | _changes(log.holes) | _changes(log.sections)
    if reading.repair:
        log = _without_repeats(log)
    assert log.times is not None
    orders = [by_time(log, times, reading.repair) for times in log.times.T]
    order, *others = orders
    gaps, *other_gaps = (_gaps(each, log.labels[each.rows], reading) for each in orders)
    if any((o.rows != order.rows).any() or (g != gaps).any() for o, g in zip(others, other_gaps, strict=True)):
        raise either_way(reading)
    log, breaks = log.take(order.rows), order.breaks | gaps
    ties = (order.steps == 0) & ~order.breaks
    if not reading.repair:
        return log, breaks | order.lost | (ties & (ties.sum() < 0.25 * np.count_nonzero(~order.breaks)))
    doubtful = np.zeros(len(log), bool)
    if not order.steps[~order.breaks].any():
        log.notes += [f"{reading.time!r} never moves on, so rows are taken in the file's order."] * bool(ties.any())
    elif ties.any():
        doubtful = _doubtful_ties(log.matrix(state), ties, breaks, order.shuffled, reading)
    slow = _slow_stretches(gaps & (order.steps > 0), breaks) & ~doubtful
    if slow.any():
        log.notes.append(f"Some stretches of {reading.time!r} are logged more slowly. To use them too, give --every.")
    breaks |= order.lost | np.roll(doubtful, -1)
    log = log.without(doubtful, "an uncertain place among rows of the same time", hole=False)
    return log.without(slow[~doubtful], "a slower rate than the rest", hole=False), breaks[~doubtful & ~slow]


def unwrapped(log: Log, order: Order) -> Log:
    """The log in this order, with clock times counting on past midnight."""
    log = log.take(order.rows)
    if log.times is None or log.kind != "clock":
        return log
    return replace(log, times=log.times[:1] + np.cumsum(np.r_[0, order.steps[:-1]])[:, None])


def either_way(reading: Reading) -> InputError:
    return InputError(
        f"The dates in {reading.time!r} could be day first or month first, and the episodes would differ. "
        "Give their spelling, as in --time-format '%d/%m/%Y %H:%M'."
    )


def _changes(values: Array) -> Array:
    return np.append(values[1:] != values[:-1], False)


def _in_turn(labels: Array) -> bool:
    """Whether plants log in turn: labels change at most rows, or one keeps coming back for a single row."""
    changes = _changes(labels)
    single = labels[changes & np.r_[True, changes[:-1]]]
    rows, singles = np.bincount(labels), np.bincount(single, minlength=labels.max() + 1)
    return bool(changes.mean() > 0.5 or ((singles >= 20) & (singles > 0.9 * rows)).any())


def _without_repeats(log: Log) -> Log:
    """Rows that were written twice, or that two exports both hold. Under a coarse clock, equal rows are real."""
    assert log.times is not None
    times = log.times[:, 0]
    if (np.diff(times) > 0).all():
        return log
    hashes = log.hashes()
    repeats = np.r_[False, hashes[1:] == hashes[:-1]]
    if log.kind == "dates" or np.median(times) > 1e9:  # Other clocks begin again, so may come to the same row again.
        repeats = np.ones(len(log), bool)
        repeats[np.unique(hashes, return_index=True)[1]] = False
    ties = (np.diff(times[~repeats]) == 0) & (np.diff(log.labels[~repeats]) == 0)
    return log if ties.sum() > len(log) / 50 else log.without(repeats, "a copy of another row", hole=False)


def by_time(log: Log, times: Array, repair: bool) -> Order:
    """Rows keep the file's order, or its reverse, unless they are shuffled. Labels that recur are gathered."""
    own = _oriented(log, times, np.arange(len(log)), repair, gathered=False)
    if np.count_nonzero(_changes(log.labels)) < len(np.unique(log.labels)):
        return own
    gathered = _oriented(log, times, np.argsort(log.labels, kind="stable"), repair, gathered=True)

    def follow_on(order: Order) -> int:
        steps = gathered.steps[~gathered.breaks & (gathered.steps > 0)]
        usual = np.quantile(steps, 0.9) if len(steps) else 0
        return int(np.count_nonzero(~order.breaks & (order.steps >= 0) & (order.steps <= 1.5 * usual)))

    return gathered if _in_turn(log.labels) or (repair and follow_on(gathered) > follow_on(own)) else own


def _oriented(log: Log, times: Array, rows: Array, repair: bool, gathered: bool) -> Order:
    wraps = repair and log.kind == "clock" and times.max() < DAY

    def steps_of(rows: Array) -> Array:
        steps = np.append(np.diff(times[rows]), 0)
        return (steps + DAY / 2) % DAY - DAY / 2 if wraps else steps

    sections = log.sections[rows]
    borders = _changes(log.labels[rows]) | _changes(sections)
    steps = np.where(borders, 0, steps_of(rows))
    back, forth = (np.bincount(sections, direction) for direction in (steps < 0, steps > 0))
    # A clock that only now and then goes back, at a restart or at the end of summer time, is not shuffled.
    shuffled = np.minimum(back, forth).sum() > 0.3 * (back + forth).sum()
    if shuffled:
        rows = np.lexsort((times, log.labels))
    else:
        run, position = np.cumsum(np.r_[0, borders[:-1]]), np.arange(len(rows))
        keys = [np.where((back > forth)[sections], -position, position), run]
        if log.kind == "dates" and len(back) > 1:
            begins = np.full(len(back), np.inf)
            np.minimum.at(begins, log.sections, times)
            keys += [begins[sections], *[log.labels[rows]] * gathered]
        rows = rows[np.lexsort(keys)] if (back > forth).any() or len(keys) > 2 else rows

    steps, breaks = steps_of(rows), _changes(log.labels[rows])
    borders = _changes(log.sections[rows]) & ~breaks
    # Files whose times overlap are of different plants, or different runs, so none continues another.
    breaks |= borders & (steps[borders] <= 0).any()
    breaks[-1] = True
    # Where rows have been moved, a lost one may have been anywhere, and only the gap in time shows where.
    is_coarse = np.mean(steps[~breaks] == 0) > 0.02 if not breaks.all() else False
    lost = _changes(log.holes[rows]) & ~borders & (not shuffled and (not gathered or is_coarse))
    return Order(rows, breaks, lost, steps, bool(shuffled))


def _gaps(order: Order, labels: Array, reading: Reading) -> Array:
    """Where time goes back, or moves on by more than 1.5 typical steps."""
    steps, forward = order.steps, ~order.breaks & (order.steps > 0)
    if reading.max_gap or not forward.any():
        return np.asarray(~order.breaks & ((steps < 0) | (steps > (reading.max_gap or 0))))
    overall = np.median(steps[forward])
    typical = np.full(labels.max() + 1, overall)
    if reading.repair and len(typical) > 1:  # Each plant may have a rate of its own.
        ranked, counts = steps[forward][np.lexsort((steps[forward], labels[forward]))], np.bincount(labels[forward])
        many = np.flatnonzero(counts >= 10)
        typical[many] = ranked[(np.cumsum(counts) - counts + (counts - 1) // 2)[many]]
        typical[np.abs(np.log(typical / overall)) < 0.2] = overall
    ratios = steps / typical[labels]
    if reading.repair and np.mean(np.abs(ratios[forward] - 1) < 0.45) < 0.5:
        raise InputError(
            f"The steps in {reading.time!r} are irregular, so rows do not stand for equal times. Resample them, as in "
            f"--every 1min, or take them as they are with --max-gap. {SEVERAL_PLANTS}"
        )
    return np.asarray(~order.breaks & ((steps < 0) | (ratios > 1.5)))


def _doubtful_ties(state: Array, ties: Array, breaks: Array, shuffled: bool, reading: Reading) -> Array:
    """The rows that share a time and cannot be placed. `ties` marks those whose next row has the same time."""
    starts, lengths = runs(ties)
    doubtful = np.zeros(len(ties), bool)
    # The hour that comes twice in autumn, once sorted, is a few ties together. A coarse clock has them all along.
    are_few = ties.sum() <= max(len(ties) / 50, 10)
    are_spread = ties.sum() > 10 and np.ptp(starts) > len(ties) / 2
    if shuffled or not (are_spread and plants.ties_are_steps(state, ties, ~ties & ~breaks)):
        if are_few:
            return np.asarray(ties | np.roll(ties, 1))
        raise InputError(
            f"{ties.sum():,} rows have the same {reading.time!r} as another, and do not follow on from it. "
            f"{SEVERAL_PLANTS} If they are one plant's steps, oldest first, leave out --time."
        )
    # Where every tick of the clock has as many rows, one that has fewer has lost some.
    usual = np.median(lengths)
    if np.mean(lengths == usual) > 0.8 and usual < 20 and ties.mean() > 0.45:
        starts = np.flatnonzero(np.r_[True, ~ties[:-1]])
        sizes = np.diff(starts, append=len(ties))
        for start, size in zip(starts[sizes <= usual], sizes[sizes <= usual], strict=True):
            doubtful[start : start + size] = start > 0 and not breaks[start - 1 : start + size].any()
    return doubtful


def _slow_stretches(gaps: Array, breaks: Array) -> Array:
    """Where the logger slowed down, every step is a gap. Each row would otherwise be an episode."""
    slow = np.zeros(len(gaps), bool)
    for start, length in zip(*runs(gaps), strict=True):
        slow[start + 1 : start + length + breaks[start + length]] = length >= 10
    return slow
