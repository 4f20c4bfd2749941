"""From the cells of one or more tables to a log, whether each value has a column or a line of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from leadline.data.formula import find, plain
from leadline.data.reading import Reading
from leadline.data.schema import Array
from leadline.data.tables import times
from leadline.data.tables.cells import Cells, Chunks, Table, filtered, text_of
from leadline.data.tables.header import is_number
from leadline.data.tables.log import Log, words
from leadline.data.tables.numbers import decimal_mark, numbers
from leadline.errors import InputError

_VALUE_NAMES = ("value", "val", "_value", "reading", "values")
_WIDEST_LONG_FORM = 16


@dataclass(frozen=True)
class LongForm:
    """A historian's export, with a line for each time and tag."""

    tag: str
    value: str
    tags: list[str]


class Tables:
    """Tables by name, read as one."""

    def __init__(self, tables: Mapping[str, Table], reading: Reading) -> None:
        self.tables, self.reading = tables, reading
        self.first = next(iter(tables.values()))
        self.long_form = self._long_form()
        self.columns = self.long_form.tags if self.long_form else self.first.columns

    def own(self, name: str) -> str:
        """A column of the table itself, as the table spells it."""
        return self.first.columns[find(name, self.first.columns)]

    def cells(self, names: Sequence[str], as_text: Sequence[str]) -> Cells:
        parts = []
        for title, table in self.tables.items():
            try:
                parts.append(table.read(list(dict.fromkeys(names)), as_text))
            except InputError as error:
                raise InputError(f"In {title}: {error}" if len(self.tables) > 1 else str(error)) from error.__cause__
        self._starts = np.cumsum([0, *map(len, parts)])
        is_partitioned = all(title.endswith(".parquet") for title in self.tables) and not self.reading.repair
        return Cells.joined(parts, apart=not is_partitioned)

    def log(self, as_numbers: Sequence[str], as_text: Sequence[str]) -> Log:
        """In long form, each row has only its own tag's value."""
        reading, long = self.reading, self.long_form
        episode, time = (self.own(name) if name else None for name in (reading.episode, reading.time))
        keys = [name for name in (episode, time) if name]
        if long:
            cells = self.cells([long.value, long.tag, *keys], [long.value, long.tag, *keys])
            tags, which = words(cells.columns[long.tag])
            rows_of = {name: (tags == plain(name))[which] for name in (*as_numbers, *as_text)}
            columns = {name: filtered(cells.columns[long.value], rows) for name, rows in rows_of.items()}
        else:
            cells = self.cells([*as_numbers, *as_text, *keys], [*as_text, *keys])
            rows_of, columns = {}, cells.columns
        if not len(cells):
            raise InputError("It has no rows below its header.")

        places, starts, tables = cells.places, self._starts, list(self.tables.items())

        def cite(row: int) -> str:
            title, table = tables[int(np.searchsorted(starts, row, "right")) - 1]
            return table.cite(int(places[row])) + f" of {title}" * (len(tables) > 1)

        log = Log(np.arange(len(cells)), cells.sections, cells.holes, np.zeros(len(cells), int), None, "numbers", cite)
        log.left_out = cells.left_out
        spelt = {name: columns[name] for name in as_numbers}
        if time and (counted := times.holds_numbers(cells.columns[time], reading.time_format)):
            spelt[time] = cells.columns[time]
        decimal = reading.decimal or decimal_mark(spelt, self.first.separator, self.first.sample)
        for name in as_numbers:
            _parse_column(log, name, columns[name], decimal, rows_of.get(name))
        for name in as_text:
            distinct, which = words(columns[name])
            log.texts[name] = np.full(len(cells), None, object)
            log.texts[name][rows_of.get(name, slice(None))] = distinct[which]

        unplaced = {}
        if episode:
            distinct, log.labels = words(cells.columns[episode])
            unplaced[episode] = (distinct == "")[log.labels]
        if time:
            chunks = cells.columns[time]
            if counted:
                found = times.from_numbers(numbers(time, chunks, decimal, cite)[0])
            else:
                found = times.from_cells(chunks, reading.time_format, cite)
            log.times, log.kind, unplaced[time] = found.readings.T, found.kind, ~np.isfinite(found.readings[0])
        if long:
            log = log.without(~np.any(list(rows_of.values()), axis=0), "a tag that is not used", hole=False)
        for name, rows in unplaced.items():
            log = log.without(rows[log.places], f"empty {name}")
        if not len(log):
            raise InputError(f"No row has a value for {' and '.join(map(repr, keys))}.")
        return log

    def _long_form(self) -> LongForm | None:
        reading, columns = self.reading, self.first.columns
        wanted = {plain(name) for name in (*reading.observations, *reading.actions)}
        keys = {plain(name) for name in (reading.time, reading.episode) if name}
        others = [name for name in dict.fromkeys(columns) if plain(name) not in keys and columns.count(name) == 1]
        if not wanted or wanted & set(map(plain, columns)) or not 2 <= len(others) <= _WIDEST_LONG_FORM:
            reading.refuse(["value_column"], "a table with a column for each value")
            return None
        cells = self.cells(others, others).columns
        sample = {name: text_of(cells[name]) for name in others}
        numeric = [name for name, text in sample.items() if np.mean([0, *map(is_number, text[:500].to_pylist())]) > 0.3]
        for tag in others:
            distinct = sample[tag].unique()
            tags = [each for each in distinct.to_pylist() if each] if len(distinct) < len(sample[tag]) / 2 else []
            if wanted & set(map(plain, tags)):
                break
        else:
            return None
        if not reading.time:
            raise InputError(f"It has a line for each time and tag, with the tags in {tag!r}. Give --time COLUMN.")
        named = [name for name in others if plain(name) in _VALUE_NAMES]
        values = [self.own(reading.value_column)] if reading.value_column else named or [n for n in numeric if n != tag]
        if len(values) != 1:
            raise InputError(f"Its tags are in {tag!r}. Say which column holds their values, with --value-column.")
        return LongForm(tag, values[0], list({plain(each): each for each in tags}.values()))


def _parse_column(log: Log, name: str, chunks: Chunks, decimal: str, own_rows: Array | None) -> None:
    """`own_rows` marks the rows that these cells belong to, if not all. A tag's blank line is a missing value."""
    rows = log.places if own_rows is None else np.flatnonzero(own_rows)
    values, unread = numbers(name, chunks, decimal, lambda row: log.cite(int(rows[row])))
    if (infinite := np.isinf(values)).any():
        raise InputError(f"{name!r} is infinite at {log.cite(int(rows[infinite.argmax()]))}. Empty that cell.")
    if unread.any():
        first = int(unread.argmax())
        example = f"{text_of(chunks)[first].as_py()!r} at {log.cite(int(rows[first]))}"
        log.notes.append(f"{name} holds text in {unread.sum():,} cells, which are taken as missing: first {example}.")
    log.numbers[name], log.unread[name] = values, unread
    if own_rows is not None:
        log.numbers[name], log.unread[name] = np.full(len(log), np.nan), np.zeros(len(log), bool)
        log.numbers[name][rows], log.unread[name][rows] = values, np.isnan(values)
