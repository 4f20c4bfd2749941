"""What an engineer looks at before changing a controller, in the plant's own columns and times."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leadline.console import figure
from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.plots import BLUE, GREY, ORANGE, sheet, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS = 3
# A response has settled if its last quarter adds less than this share of it.
SETTLED = 0.08


class Replay(NamedTuple):
    """A policy on some logged rows."""

    name: str
    rows: Array
    played: Array
    """Shaped (step, member, column): the observations, then the actions."""


def duration(data: Dataset, rows: float) -> tuple[float, str]:
    """How much of which unit one row is, for a span of this many."""
    if data.period is None:
        return 1, "rows"
    units = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, seconds in units.items() if rows * data.period >= 3 * seconds), "seconds")
    return data.period / units[unit], unit


def _logged(data: Dataset, rows: Array | slice) -> tuple[list[str], Array]:
    schema = data.schema
    values = np.column_stack([data.observations[rows, : len(schema.observations)], data.actions[rows]])
    return [*schema.observations, *schema.actions], values


def _time_axis(panel: "Axes", data: Dataset, is_last: bool) -> None:
    from matplotlib.dates import ConciseDateFormatter

    if data.times is not None and data.times.dtype.kind == "M":
        dates = ConciseDateFormatter(panel.xaxis.get_major_locator(), show_offset=is_last)  # type: ignore[no-untyped-call]
        panel.xaxis.set_major_formatter(dates)
    panel.set_xlabel((data.time_name or "row") * is_last)


def old_and_new(data: Dataset, replay: Replay, outputs: list[int], set_points: Mapping[int, int]) -> Array:
    (names, logged), seen = _logged(data, replay.rows), len(data.schema.observations)
    columns = [*outputs[:MOST_PANELS], *list(range(seen, len(names)))[:MOST_PANELS]]
    times = replay.rows if data.times is None else data.times[replay.rows]
    with sheet(f"What ran, and what {replay.name} would have done", len(columns), columns=1, height=2.2) as drawn:
        for panel, column in zip(drawn.panels, columns, strict=True):
            played, style = replay.played[..., column], "default" if column < seen else "steps-post"
            if column in set_points:
                goal = set_points[column]
                panel.plot(times, logged[:, goal], "k--", linewidth=0.9, drawstyle="steps-post", label=names[goal])
            panel.plot(times, logged[:, column], color=GREY, linewidth=1, drawstyle=style, label="logged")
            panel.fill_between(times, played.min(1), played.max(1), color=BLUE, alpha=0.2, linewidth=0)
            panel.plot(times, played[:, -1], color=BLUE, linewidth=1, drawstyle=style, label=replay.name)
            lines = np.r_[logged[:, column], played[:, -1], logged[:, set_points.get(column, column)]]
            if (span := np.nanmax(lines) - np.nanmin(lines)) > 0:  # A member that runs away must not flatten the rest.
                low, high = panel.get_ylim()
                panel.set_ylim(max(low, np.nanmin(lines) - span), min(high, np.nanmax(lines) + span))
            panel.set_ylabel(short(names[column], 24))
            _time_axis(panel, data, column == columns[-1])
        drawn.panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    return drawn.picture


def step_responses(data: Dataset, responses: Array, outputs: list[int], dead_times: list[list[int]]) -> Array:
    """`responses` are per unit of action and in the user's units, shaped (action, step, member, output)."""
    schema, steps = data.schema, responses.shape[1]
    pairs = [(a, o) for a in range(len(responses))[:MOST_PANELS] for o in range(len(outputs))[:MOST_PANELS]]
    across, (size, unit) = min(len(outputs), MOST_PANELS), duration(data, steps)
    title = "What the model thinks a lasting step of +1 in each action does"
    with sheet(title, len(pairs), columns=across if across > 1 else MOST_PANELS, height=3) as drawn:
        for panel, (action, output) in zip(drawn.panels, pairs, strict=True):
            own = np.vstack([np.zeros(responses.shape[2]), responses[action, ..., output]])
            middle, times = np.median(own, 1), size * np.arange(steps + 1)
            panel.fill_between(times, own.min(1), own.max(1), color=BLUE, alpha=0.2, linewidth=0)
            panel.plot(times, middle, color=BLUE)
            panel.axhline(0, color=GREY, linewidth=0.6)
            facts = "no clear effect"
            if own[-1].min() * own[-1].max() > 0:
                settled = abs(middle[-1] - middle[3 * steps // 4]) < SETTLED * abs(middle[-1])
                gain = f"gain {figure(float(f'{middle[-1]:.2g}'))}" if settled else "not settled"
                delay = min(dead_times[action][output], int(np.argmax(np.abs(middle[1:]) > 0.05 * abs(middle[-1]))))
                scale, word = duration(data, delay)
                facts = f"dead time {figure(scale * delay)} {word}, {gain}"
            panel.set_title(f"{short(schema.encoded_actions[action], 30)}\n{facts}", size=9)
            panel.set(xlabel=unit, ylabel=short(schema.observations[outputs[output]], 30))
    return drawn.picture


def thin_places(data: Dataset, replay: Replay, pairs: list[tuple[int, int]]) -> Array:
    """Each pair is an observation's column and an action's."""
    from matplotlib.colors import LogNorm

    names, logged = _logged(data, slice(None, None, max(1, len(data) // 200_000)))
    visits, pairs = replay.played[:, -1], pairs[:MOST_PANELS]
    with sheet(f"Where the logs are thin, and where {replay.name} goes", len(pairs), height=3.6) as drawn:
        for panel, (x, y) in zip(drawn.panels, pairs, strict=True):
            counts = panel.hist2d(logged[:, x], logged[:, y], 30, cmap="Blues", norm=LogNorm(0.3), cmin=1)[3]
            panel.plot(visits[:, x], visits[:, y], ".", color=ORANGE, markersize=2.5)
            panel.use_sticky_edges = False
            panel.autoscale()
            panel.set(xlabel=short(names[x]), ylabel=short(names[y]))
            drawn.figure.colorbar(counts, ax=panel, label="logged rows", format="%g")
    return drawn.picture
