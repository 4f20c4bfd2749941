"""Tables whose rows are whole (state, action, reward, next state) tuples."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from leadline.data import episodes
from leadline.data.formula import plain
from leadline.data.repairs.chains import chain_order
from leadline.data.schema import Array
from leadline.data.tables.log import Log
from leadline.data.tables.numbers import decimal_mark, numbers
from leadline.data.tables.parse import Tables
from leadline.data.tables.roles import Roles
from leadline.errors import InputError


def likely_next_columns(tables: Tables, log: Log, roles: Roles) -> list[str]:
    """For each column of the state, an unused one that is named as its next value or holds the same values."""
    unused = [name for name in tables.columns if name not in roles.numbers and tables.columns.count(name) == 1]
    if len(unused) < len(roles.state):
        return []
    named = {re.sub(r"[\W_]|next", "", plain(name)): name for name in unused if "next" in plain(name)}
    found = [named.get(re.sub(r"[\W_]", "", plain(name)), "") for name in roles.state]
    if all(found):
        return found
    values = {}
    for name, chunks in tables.cells(unused, ()).columns.items():
        with suppress(InputError):
            decimal = tables.reading.decimal or decimal_mark({name: chunks}, tables.first.separator, ())
            values[name] = numbers(name, chunks, decimal, str)[0][log.places]
    found = []
    for own in (log.numbers[name] for name in roles.state):
        distinct = np.unique(own)
        shares = {
            name: np.isin(episodes.evenly(other, 1000), distinct).mean()
            for name, other in values.items()
            if name not in found and np.mean(other == own) < 0.9
        }
        if not shares or max(shares.values()) < 0.7:
            return []
        found.append(max(shares, key=shares.__getitem__))
    # With few distinct values, columns share them by chance, so whole states must be many.
    states = np.unique(log.matrix(roles.state, slice(5000)), axis=0)
    return found if len(states) > min(len(log), 5000) / 10 else []


def chained(log: Log, breaks: Array, terminals: Array, roles: Roles) -> tuple[Array, Array]:
    """The order in which the tuples happened, and whether a break follows each. No chain leaves its label."""
    here, there = (np.c_[log.matrix(list(names)), log.labels] for names in (roles.following, roles.following.values()))
    usable = np.flatnonzero(np.isfinite(here).all(1))
    order = chain_order(here, there, terminals, episodes.continues(here, there, usable))
    if order is None or (np.diff(order) == 1).all():
        return np.arange(len(log)), breaks
    log.notes.append("The rows were out of order, and were chained into episodes by their next observations.")
    return order, np.r_[np.diff(log.labels[order]) != 0, True]


def next_observations(log: Log, observations: Array, breaks: Array, roles: Roles) -> tuple[Array, Array]:
    """They, and whether each is known. Context without a column for its next value takes the next row's."""
    following, named = np.roll(observations, -1, axis=0), len(roles.following)
    stated = log.matrix(list(roles.following.values()))
    follows = (following[:, :named] == stated).all(1) & ~breaks
    follows[-1] = False
    following[~follows] = np.nan
    following[:, :named] = stated
    known = np.asarray(~np.isnan(following).any(1))
    return np.where(known[:, None], following, observations), known


def ask_for(columns: Sequence[str]) -> InputError:
    return InputError(
        "Its rows do not follow on from each other, but each seems to hold its own next state. Name those columns, "
        f"as in --next-observations {' '.join(columns)}. If the rows are in order, use --no-repair."
    )
