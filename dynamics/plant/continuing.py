"""Start a plant's members from those of an earlier model. What is fitted to the new logs is a correction to each."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

from leadline.dynamics.origin import Origin
from leadline.dynamics.plant.excitation import unexcited
from leadline.dynamics.plant.log import Log, Window
from leadline.dynamics.plant.member import Form, Member
from leadline.dynamics.plant.structure import Structure

if TYPE_CHECKING:
    from leadline.dynamics.plant.plant import Plant


def continued_log(origin: Origin) -> Log:
    """On the earlier scale."""
    return Log(origin.data, Log(origin.data).scale.kept_as(cast("Plant", origin.model).scale[row_columns(origin)]))


def continued_structure(origin: Origin, log: Log, found: Structure) -> Structure:
    """Logs that do not excite the plant cannot show its dead times, so the earlier ones then stand."""
    earlier = cast("Plant", origin.model).structure
    dead_times = earlier.dead_times if unexcited(log, found.goals) else found.dead_times
    return Structure(max(found.history, earlier.history), dead_times, found.goals)


def continued_forms(origin: Origin, wanted: list[Form]) -> list[Form]:
    """The last remembers as far back as the earlier model does, so that the window holds all that it reads."""
    *others, last = wanted
    return [*others, replace(last, history=max(last.history, cast("Plant", origin.model).window.history))]


def row_columns(origin: Origin) -> list[int]:
    """Where each column of a row of the data is in a row of the earlier model's."""
    earlier = cast("Plant", origin.model)
    return [*origin.outcomes[:-1], *range(len(earlier.schema.observations), earlier.window.width)]


def first_members(origin: Origin, log: Log, window: Window) -> list[Member]:
    """The earlier members, as they read this window."""
    earlier, columns = cast("Plant", origin.model), row_columns(origin)
    network, old = earlier.network(), earlier.window

    # From the new window and a 1 to the old. A column that has had to be scaled anew was never learned from.
    reading = np.zeros((len(window.lags) + 1, len(old.lags) + 1))
    for new, column in enumerate(columns):
        if log.scale.scale[new] == earlier.scale.scale[column]:
            for place in np.flatnonzero(old.columns == column):
                lag = old.lags[place] if new in window.lagged else 0
                reading[np.flatnonzero((window.columns == new) & (window.lags == lag)), place] = 1
    coded = np.setdiff1d(np.arange(old.width), columns).tolist()
    reading[-1, coded], reading[-1, -1] = earlier.scale[coded].apply(origin.code), 1

    first = torch.from_numpy(reading).float() @ torch.cat([network.first[0], network.bias])
    sizes = network.outputs, network.units, network.units
    parts = first.split([network.members * size for size in sizes], -1)
    linear, gates, carriers = (part.unflatten(-1, (network.members, n)) for part, n in zip(parts, sizes, strict=True))
    members = []
    for member, weights in enumerate(network.weights[0]):
        used = weights.any(1)
        members.append(Member(linear[:, member], gates[:, member, used], carriers[:, member, used], weights[used]))
    return members
