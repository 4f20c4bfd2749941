"""From a table's columns to transitions."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from leadline.data.columns import MAX_MAGNITUDE
from leadline.data.frames import Reel
from leadline.data.reading import Contents, Reading
from leadline.data.schema import Array, Schema
from leadline.data.steps import Steps
from leadline.errors import InputError
from leadline.extras import needs_extra

with needs_extra("tables", "Reading a table"):
    import duckdb
    import pyarrow as pa

    from leadline.data.repairs.time_limit import find_time_limit
    from leadline.data.tables import order, plants, resample, tuples
    from leadline.data.tables.cells import Table
    from leadline.data.tables.log import Log
    from leadline.data.tables.parse import Tables
    from leadline.data.tables.roles import Roles, with_lists
    from leadline.data.tables.sources import open_tables


def read_files(paths: Sequence[Path], kinds: Sequence[str], reading: Reading, reel: Reel) -> Contents:
    with _explained(reading):
        if not reading.images:
            return _contents(open_tables(paths, kinds, reading), reading)
        from leadline.data.readers.videos import PLACES, Videos

        reading.refuse(["every", "next_observations"], "a dataset with videos")
        if len(paths) > 1:
            raise InputError("--images takes one LeRobot dataset's folder at a time.")
        videos = Videos(paths[0], reading.images)
        contents = _contents(open_tables(paths, kinds, reading), reading, PLACES)
        episodes, times = contents.pop("also")
        frames = videos.film(episodes, times, reel)
        contents["observations"] = np.hstack([contents["observations"], *frames.values()])
        return contents | {"observation_names": [*contents["observation_names"], *frames]}


def read_frames(frames: Sequence[Any], reading: Reading) -> Contents:
    from leadline.data.tables.typed import TypedTable

    reading.refuse(["encoding", "sheet", "images"], "a data frame")
    with _explained(reading):
        return _contents({f"frame {i}": TypedTable.of_frame(frame) for i, frame in enumerate(frames)}, reading)


@contextmanager
def _explained(reading: Reading) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"It is not {reading.encoding or 'UTF-8'} text, HDF5, npz or Parquet. If it is text in another encoding, "
            "name that, as in --encoding cp1252 or --encoding utf-16."
        ) from error
    except (duckdb.Error, pa.ArrowException, EOFError, zlib.error) as error:
        raise InputError(f"It cannot be read as a table: {' '.join(str(error).splitlines()[:3])}") from error


def _contents(sources: Mapping[str, Table], reading: Reading, also: Sequence[str] = ()) -> Contents:
    """The columns in `also` are given too, for the rows that are kept."""
    reading = with_lists(next(iter(sources.values())), reading)
    tables = Tables(sources, reading)
    roles = Roles(tables.columns, reading)
    roles.numbers += [name for name in map(tables.own, also) if name not in roles.numbers]
    log, breaks, terminals = _in_order(tables, roles, reading)
    steps = _steps(log, breaks, terminals, roles, reading)

    log = log.take(steps.rows)
    rewards = roles.rewards(log, steps.ends) if roles.reward.lag else steps.rewards
    problem = f"The formula {reading.reward!r} has no finite value"
    _refuse(log, ~(np.abs(rewards) < MAX_MAGNITUDE), problem, "Change it to cover that row")
    places, cite = log.places, log.cite
    contents = {key: getattr(steps, key) for key in ("observations", "actions", "terminals", "next_observations")}
    contents |= {"rewards": rewards, "timeouts": steps.timeouts, "next_known": steps.next_known, "repair": False}
    contents |= {"observation_names": steps.schema.observations, "action_names": steps.schema.actions}
    contents |= {"context": steps.schema.context, "cite": lambda rows: [cite(int(row)) for row in places[rows]]}
    contents |= {"left_out": steps.left_out, "notes": steps.notes, "teleports": steps.teleports, "from_table": True}
    contents["formulas"] = {key: text for key in ("reward", "terminal") if (text := getattr(reading, key))}
    contents |= {"also": [log.numbers[tables.own(name)] for name in also]} if also else {}
    return contents | _about_times(log, steps, reading)


def _in_order(tables: Tables, roles: Roles, reading: Reading) -> tuple[Log, Array, Array]:
    """The log, whether a break follows each row, and the terminal formula's values."""
    if reading.every and (not reading.time or roles.following):
        raise InputError("--every needs --time COLUMN, and cannot be used with --next-observations.")
    log = tables.log(roles.numbers, roles.texts)
    if tables.long_form:
        log = resample.by_time_and_tag(log, reading)
        breaks, held = np.r_[np.diff(log.labels) != 0, True], [*roles.required, *roles.texts]
        log = log if reading.every else resample.side_by_side(log)
    elif reading.every:
        found = order.by_time(log, resample.seconds_of(log, reading), reading.repair)
        log, breaks, held = order.unwrapped(log, found), found.breaks, roles.required

    missed: Array | bool = False
    if reading.every:
        _check_one_plant(log, breaks, roles, reading)
        log, breaks, missed = resample.resampled(
            log, breaks, held, roles.state, lambda rows, ends: roles.terminals(rows, ends) == 1, reading
        )
    else:
        log, breaks = order.arranged(log, roles.state, reading)
        if roles.following:
            rows, breaks = tuples.chained(log, breaks, roles.terminals(log, breaks) == 1, roles)
            log = log.take(rows)
        elif reading.repair and not tables.long_form:
            unordered = not reading.time and plants.look_unordered(log.matrix(roles.state, slice(3000)), breaks)
            if unordered and (columns := tuples.likely_next_columns(tables, log, roles)):
                raise tuples.ask_for(columns)
            _check_one_plant(log, breaks, roles, reading)
    return log, breaks, np.where(missed, 1, roles.terminals(log, breaks))


def _check_one_plant(log: Log, breaks: Array, roles: Roles, reading: Reading) -> None:
    if reading.repair and plants.take_turns(log.matrix(roles.state, slice(3000)), breaks):
        raise InputError(
            f"Its rows seem to come from several plants in turn. {order.SEVERAL_PLANTS} If not, use --no-repair."
        )


def _steps(log: Log, breaks: Array, flags: Array, roles: Roles, reading: Reading) -> Steps:
    terminals = flags == 1
    idle = _hold_last_actions(log, terminals & ~np.r_[True, (breaks | terminals)[:-1]], roles) if reading.repair else 0
    names = roles.seen
    schema = Schema(
        tuple(names.values()), tuple(roles.controlled.values()), context=tuple(map(names.__getitem__, roles.context))
    )
    observations, actions = log.matrix(list(names)), log.matrix(list(roles.controlled))

    def cite(rows: list[int]) -> list[str]:
        return [log.cite(int(place)) for place in log.places[rows]]

    rewards = roles.rewards(log, breaks | terminals)
    steps = Steps(observations, actions, rewards, terminals, breaks & ~terminals, np.ones(len(log), bool), schema, cite)
    steps.left_out, steps.notes = dict(+log.left_out), log.notes
    if roles.following:
        steps.next_observations, steps.next_known = tuples.next_observations(log, observations, breaks, roles)
    for name in roles.required:
        steps.leave_out(log.unread[name], f"text in {name}")
        steps.leave_out(np.isnan(log.numbers[name]), f"empty {name}")
    if reading.repair:
        steps.doubt_signals(discrete="discrete" in reading.action_type)
        for name in roles.only_in_formulas:
            steps.doubt_payments(name, log.numbers[name])
    problem = f"{reading.terminal!r} is neither true nor false"
    _refuse(log, ~steps.unusable & ~np.isin(flags, (0, 1)), problem, "Use a comparison, such as x > 0")

    # A condition, or a row on which nothing more was done, says why an episode ended. A bare flag does not.
    time_limit = reading.time_limit
    if time_limit is None and not roles.ends_by_count and (idle or roles.ends_by_condition):
        time_limit = 0
        if reading.repair and (length := find_time_limit(terminals, steps.ends, rewards)):
            steps.notes.append(f"Episodes end after {length} rows. If that is a time limit, use --time-limit {length}.")
    steps.settle(reading.repair, time_limit, chain=False)
    return steps


def _hold_last_actions(log: Log, last_rows: Array, roles: Roles) -> int:
    """Nothing is done on the row where a plant trips, but its state and reward count. The last action stands in."""
    idle = np.zeros(len(log), bool)
    for name in roles.controlled if last_rows.any() else ():
        values = log.numbers[name]
        blank = last_rows & np.isnan(values) & ~np.isnan(np.roll(values, 1))
        log.numbers[name], log.unread[name] = np.where(blank, np.roll(values, 1), values), log.unread[name] & ~blank
        idle |= blank
    if idle.any():
        log.notes.append(f"{idle.sum():,} terminal rows have no action, so the one before is taken to be held.")
    return int(idle.sum())


def _about_times(log: Log, steps: Steps, reading: Reading) -> Contents:
    if log.times is None:
        return {}
    seconds = log.times[:, 0]
    times = np.round(seconds * 1e3).astype(np.int64).astype("datetime64[ms]") if log.kind == "dates" else seconds
    about: Contents = {"times": times, "time_name": reading.time}
    within = np.diff(seconds)[~steps.ends[:-1]]
    if (within > 0).any():
        short, typical, long = np.quantile(within[within > 0], [0.1, 0.5, 0.9])
        if reading.episode and long > 1.6 * short and not reading.max_gap:
            steps.notes.append("Its episodes are logged at different rates. To give them the same step, use --every.")
        if log.kind != "numbers":
            about["period"] = float(typical * np.mean(within != 0))
    return about


def _refuse(log: Log, wrong: Array, problem: str, fix: str) -> None:
    if wrong.any():
        raise InputError(f"{problem} at {log.cite(int(log.places[wrong.argmax()]))}. {fix}.")
