"""One model of a plant: a linear filter of the recent rows plus a few gated units, all solved exactly.

Under feedback, past actions are nearly collinear, and what they cause lies in their small differences. Gradient descent
does not resolve those. So the units are chosen one by one from a random dictionary (orthogonal least squares, Chen
et al. 1989), and everything that multiplies them is a least-squares solution.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from leadline.data.schema import Array
from leadline.dynamics.plant.log import Log, Window
from leadline.dynamics.plant.structure import EXACT, Structure

# A response is free at these lags, and straight between them.
KNOTS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 28, 36, 46, 60, 80])
# Units read each column through lags of about these many steps.
SMOOTHING = (0, 2, 6, 20)
DICTIONARY, MOST_CHOSEN_ON, RESAMPLED_BLOCKS = 400, 12_000, 60
# What a unit must gain in log-likelihood, doubled.
UNIT_PRICE = 12
# Before the logs are seen, a coefficient has a spread of this many typical changes.
PRIOR = 5


@dataclass(frozen=True)
class Form:
    history: int
    early: int
    """By how many steps an action may act sooner than the logs show."""
    units: int
    """The most gated units."""


class Member(NamedTuple):
    """With x a window and a 1, the change is x linear + (sigmoid(x gates) * x carriers) weights."""

    linear: Tensor
    gates: Tensor
    carriers: Tensor
    weights: Tensor


def filters(log: Log, structure: Structure, form: Form, window: Window) -> Tensor:
    """The linear part's inputs, as weights on a window and a 1."""
    parts = []
    for column in np.setdiff1d(window.columns, structure.goals).tolist():
        delays = structure.dead_times[log.actions.index(column)] if column in log.actions else [0]
        last = form.history if column in window.lagged else 0
        firsts = np.clip(np.array(delays) - form.early, 0, last)
        knots = np.unique(np.r_[firsts.min() + KNOTS, (firsts[:, None] + KNOTS[:5]).ravel(), last].clip(max=last))
        parts += [(window.columns == column) * np.interp(window.lags, knots, tent, 0, 0) for tent in np.eye(len(knots))]
    return _with_one(parts)


def summaries(log: Log, structure: Structure, window: Window) -> tuple[Tensor, Array]:
    """What units read, likewise: each column from its dead time on, smoothed in several ways. And whose each is."""
    parts, owners = [], []
    for column in np.setdiff1d(window.columns, structure.goals).tolist():
        delay = min(structure.dead_times[log.actions.index(column)]) if column in log.actions else 0
        own, age = (window.columns == column) & (window.lags >= delay), (window.lags - delay).clip(min=0)
        for smoothing in SMOOTHING if column in window.lagged else SMOOTHING[:1]:
            if smoothing <= structure.history - delay:
                fading = own * (smoothing / (smoothing + 1)) ** age
                parts.append(fading / fading.sum())
                owners.append(column)
    return _with_one(parts), np.array(owners)


def _with_one(parts: list[Array]) -> Tensor:
    return torch.tensor(scipy.linalg.block_diag(np.stack(parts, 1), 1)).float()


def dictionary(owners: Array, moving: Array, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Random gates and carriers, as weights on the summaries and a 1.

    A gate reads one summary or two. It lets through a constant, a summary, or the gap between two smoothings.
    """
    count, units = len(owners), np.arange(DICTIONARY)
    gates, carriers = np.zeros((2, count + 1, DICTIONARY))
    gates[rng.integers(count, size=DICTIONARY), units] = rng.uniform(0.5, 3, DICTIONARY)
    gates[rng.integers(count, size=DICTIONARY), units] += rng.normal(0, 1.5, DICTIONARY) * (units % 3 == 0)
    gates[count] = rng.uniform(-2, 2, DICTIONARY) * np.linalg.norm(gates, axis=0)
    carried = rng.choice(np.r_[np.flatnonzero(moving[owners] > 0), count], DICTIONARY)
    carriers[carried, units] = 1
    gap = (np.r_[owners[:-1] == owners[1:], False, False])[carried] & (units % 2 == 0)
    carriers[carried[gap] + 1, units[gap]] = -1
    return torch.tensor(gates).float(), torch.tensor(carriers).float()


def choose_units(linear: Tensor, candidates: Tensor, targets: Tensor, most: int) -> list[int]:
    """The candidates that best explain what the linear part and those chosen before them leave."""
    count, rows = candidates.shape[1], len(targets)
    both = torch.cat([candidates, targets], 1).double()
    basis = linear.double()
    ridge = 1e-9 * rows * torch.eye(basis.shape[1])
    both = (both - basis @ torch.linalg.solve(basis.T @ basis + ridge, basis.T @ both)).float()
    left, floor = (both.T @ both).double(), EXACT**2 * targets.square().sum(0) + 1e-12
    sizes, chosen = left.diag()[:count].clone(), list[int]()
    for _ in range(most):
        errors, fresh = left.diag()[count:].clamp(min=0) + floor, left.diag()[:count] + 1e-4 * sizes + 1e-8 * rows
        gains = -rows * torch.log1p(-(left[:count, count:].square() / fresh[:, None] / errors).clamp(max=0.999)).sum(1)
        if gains[best := int(gains.argmax())] < UNIT_PRICE + 2 * targets.shape[1]:
            break
        chosen.append(best)
        left -= torch.outer(left[best], left[best]) / fresh[best]
    return chosen


def by_evidence(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For each target, the noise's variance and the coefficients' spread that make it likeliest (MacKay 1992).

    If the targets are what an earlier model leaves, and that is only noise, the spread is nearly 0 and the model stays.
    """
    rows, (sizes, directions) = len(targets), torch.linalg.eigh(inputs.T @ inputs)
    ridges, sizes = rows * torch.logspace(-9, 4, 53, dtype=torch.float64), sizes.clamp(min=0)
    explained = 1 / (sizes + ridges[:, None]) @ (directions.T @ inputs.T @ targets).square()
    noises = (targets.square().sum(0) - explained).clamp(min=0) / rows + EXACT**2 * targets.square().mean(0) + 1e-12
    best = (rows * noises.log() + torch.log1p(sizes / ridges[:, None]).sum(1, keepdim=True)).argmin(0)
    noises = noises.gather(0, best[None])[0]
    return noises, (noises / ridges[best]).sqrt()


def fit_member(
    log: Log,
    structure: Structure,
    form: Form,
    window: Window,
    windows: Tensor,
    targets: Tensor,
    seed: int,
    earlier: Member | None = None,
) -> Member:
    """`windows` are in the order of the logs, and each ends with a 1. What is solved for is added to `earlier`.

    Each member weighs stretches of the logs in its own way, and is pulled towards a random prior of its own (Osband et
    al. 2018, arXiv 1806.03335), so members agree only where the logs make them.
    """
    rng, rows = np.random.default_rng(seed), len(targets)
    basis, (summary, owners) = filters(log, structure, form, window), summaries(log, structure, window)
    gates, carriers = (summary @ each for each in dictionary(owners, log.moving, rng))
    none = windows[:0].T
    base = earlier or Member(none @ targets[:0], none, none, targets[:0])
    kept = torch.sigmoid(windows @ base.gates) * (windows @ base.carriers)
    linear, targets = torch.cat([windows @ basis, kept], 1), targets - windows @ base.linear - kept @ base.weights

    chosen: list[int] = []
    if form.units:
        some = rng.permutation(rows)[:MOST_CHOSEN_ON]
        candidates = torch.sigmoid(windows[some] @ gates) * (windows[some] @ carriers)
        chosen = choose_units(linear[some], candidates, targets[some], form.units - len(base.weights))
    gates, carriers = gates[:, chosen], carriers[:, chosen]
    inputs = torch.cat([linear, torch.sigmoid(windows @ gates) * (windows @ carriers)], 1).double()

    stretch = np.arange(rows) * RESAMPLED_BLOCKS // rows
    weighted = inputs * torch.tensor(rng.exponential(size=RESAMPLED_BLOCKS)[stretch])[:, None]
    gram, products, unit = weighted.T @ inputs, weighted.T @ targets.double(), torch.eye(inputs.shape[1])
    plain = torch.linalg.solve(gram + 1e-9 * rows * unit, products)
    noises = (targets - inputs @ plain).square().mean(0) + EXACT**2 * targets.square().mean(0) + 1e-12
    spreads, solutions = (PRIOR * targets.square().mean(0).sqrt().double() + 1e-9), []
    if earlier is not None:
        noises, spreads = by_evidence(inputs, targets.double())
    for noise, product, spread in zip(noises, products.T, spreads.tolist(), strict=True):
        prior = torch.tensor(rng.normal(0, spread, len(unit)))
        solutions.append(torch.linalg.solve(gram + noise / spread**2 * unit, product + noise / spread**2 * prior))
    solved = torch.stack(solutions, 1).float()
    weights = solved[basis.shape[1] :] + torch.nn.functional.pad(base.weights, (0, 0, 0, len(chosen)))
    gates, carriers = torch.cat([base.gates, gates], 1), torch.cat([base.carriers, carriers], 1)
    return Member(base.linear + basis @ solved[: basis.shape[1]], gates, carriers, weights)
