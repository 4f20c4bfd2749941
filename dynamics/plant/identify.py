"""Fit members of several forms, and keep those that predict held-out stretches about as well as the best."""

import numpy as np
import torch
from torch import Tensor

from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.origin import Origin
from leadline.dynamics.plant.continuing import first_members
from leadline.dynamics.plant.log import MOST_ROWS, Log
from leadline.dynamics.plant.member import Form, Member, fit_member
from leadline.dynamics.plant.network import PlantNetwork
from leadline.dynamics.plant.structure import EXACT, HISTORIES, Structure, longest_history
from leadline.engine.noise import derive_seed

# A form gives way to the best if its held-out squared error, over many steps, is this many times as large.
WORSE = 1.25
MOST_STARTS, STEPS_AHEAD = 400, 25
# No output is followed further than this many standard deviations from its mean.
FARTHEST = 100


def forms(log: Log, structure: Structure, units: int, given: bool) -> list[Form]:
    """They differ in memory, in how soon actions act, and in whether they are linear. The first is the likeliest."""
    history = longer = shorter = structure.history
    if not given:
        longer = min([each for each in HISTORIES if history < each <= longest_history(log)], default=history)
        latest = int(np.max(structure.dead_times))
        shorter = history if history <= 4 else latest + round(0.75 * (history - latest))
    return [
        *(Form(history, 1, units), Form(history, 1, 0), Form(longer, 2, units), Form(longer, longer, 0)),
        *(Form(shorter, 0, units), Form(history, history, units), Form(history, 0, units), Form(shorter, 2, units)),
    ]


def ahead(log: Log, network: PlantNetwork, starts: Array, steps: int, push: Array | float = 0) -> Tensor:
    """Each member's outputs as the logged actions and context are played again: (step, start, member, output).

    `push` is added to every row played.
    """
    members, columns, windows = network.members, log.rows.shape[1], torch.from_numpy(log.read(starts, network.window))
    windows, found = windows[:, None].repeat(1, members, 1), []
    for step in range(steps):
        windows[..., :columns] += torch.tensor(push).float()
        changes = network(windows).diagonal(0, 1, 2).mT
        found.append((windows[..., log.outputs] + changes).clamp(-FARTHEST, FARTHEST))
        row = torch.from_numpy(log.rows.take(starts + step + 1, 0, mode="clip"))[:, None].repeat(1, members, 1)
        row[..., log.outputs] = found[-1]
        windows = torch.cat([row, network.past(windows)], -1)
    return torch.stack(found)


def logged_ahead(log: Log, starts: Array, steps: int) -> Tensor:
    """What really followed, shaped to match."""
    return torch.from_numpy(log.next[starts + np.arange(steps)[:, None]][..., None, log.outputs])


def stretches(log: Log, structure: Structure, rows: Array, beyond: int = STEPS_AHEAD) -> tuple[Array, int]:
    """Those of these rows that begin a run of them, long enough to see an action work if the rows allow. Its length."""
    run = np.cumsum(np.r_[0, (np.diff(rows) > 1) | log.data.ends[rows[:-1]]])
    left = np.cumsum(np.bincount(run))[run] - np.arange(len(rows))
    steps = min(int(np.max(structure.dead_times)) + beyond, int(np.quantile(left, 0.7)))
    return rows[left >= steps], steps


def identify(
    log: Log,
    structure: Structure,
    wanted: list[Form],
    training: Array,
    held_out: Array,
    seed: int,
    origin: Origin | None = None,
) -> tuple[PlantNetwork, list[Form], Array]:
    """The members, their forms, and their held-out errors after many steps."""
    window, rows = log.window(max(form.history for form in wanted)), evenly(training, MOST_ROWS)
    windows = torch.nn.functional.pad(torch.from_numpy(log.read(rows, window)), (0, 1), value=1)
    targets = torch.from_numpy(log.changes[rows])
    low, high = log.rows.min(0), log.rows.max(0)
    low[: log.actions[0]], high[: log.actions[0]] = -1e30, 1e30
    bounds = [torch.from_numpy(bound[window.columns]) for bound in (low, high)]
    rates = torch.from_numpy(np.random.default_rng(seed).permutation(np.linspace(0.3, 1.7, len(wanted)))).float()
    starts, steps = stretches(log, structure, held_out)
    starts = evenly(starts, MOST_STARTS)
    earlier = first_members(origin, log, window) if origin else None

    def fitted(form: Form, *number: int) -> Member:
        own_seed, start = derive_seed(seed, f"member {number}"), earlier[number[0]] if earlier else None
        return fit_member(log, structure, form, window, windows, targets, own_seed, start)

    def errors(members: list[Member]) -> Tensor:
        """Shaped (step, member, output)."""
        network = PlantNetwork.of(window, members, bounds[0], bounds[1], rates)
        return (ahead(log, network, starts, steps) - logged_ahead(log, starts, steps)).square().mean(1)

    members, kept = [fitted(form, number) for number, form in enumerate(wanted)], list(wanted)
    found = errors(members) + (10 * EXACT) ** 2
    relative = (found / found.amin(1, keepdim=True)).log().mean((0, 2)).exp()
    for number in np.flatnonzero(relative > WORSE * relative.min()).tolist():
        kept[number] = wanted[int(relative.argmin())]
        members[number] = fitted(kept[number], number, 1)
    return (
        PlantNetwork.of(window, members, bounds[0], bounds[1], rates),
        kept,
        errors(members)[-1].mean(1).sqrt().numpy(),
    )
