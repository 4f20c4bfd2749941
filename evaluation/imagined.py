"""Estimate returns by playing whole episodes in a judge: an ensemble that the policies were not trained in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leadline.data.schema import Array
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.world import World
from leadline.engine.noise import derive_seed
from leadline.evaluation.logs import Episodes
from leadline.evaluation.statistics import Interval, around
from leadline.evaluation.targets import TargetPolicy

JUDGE = EnsembleConfig(members=5, elites=5, figures=False)
# Each member plays about this many steps for a policy. As many as in all of them together are played in their mean.
STEPS, MOST_ROLLOUTS, PLANNER_SHARE = 8_000, 200, 0.1
# One unknown step spoils a whole episode here, so the threshold is this much higher than MOReL's.
LENIENCE = 2
# A rollout is dropped once the chance that its episode has lasted so long is below this.
NEGLIGIBLE = 1e-4


class Imagined(NamedTuple):
    plain: Interval
    pessimistic: Interval
    """An unknown step is followed by the worst that the logs show, and at the top of the interval by the best."""
    known: float
    """The share of rollouts that never met an unknown step."""


@dataclass(frozen=True)
class Bounds:
    """What the logs show of the rest of an episode, at worst and at best."""

    rates: Array
    """The mean reward of the worst episode, and the highest reward of all. Either may be 0, for an early ending."""
    endings: Array

    @classmethod
    def of(cls, episodes: Episodes) -> "Bounds":
        rewards, terminals = episodes.data.rewards, episodes.data.terminals
        going_on, endings = np.where(terminals, 0, rewards), rewards[terminals]
        worst = (episodes.totals(going_on[episodes.rows]) / episodes.lengths).min(initial=0)
        return cls(
            np.array([worst, going_on.max(initial=0)]), np.array([endings.min(initial=0), endings.max(initial=0)])
        )


def judge_seed(seed: int) -> int:
    """Unlike any seed that a user would give a training run, so the judge has other weights and another holdout."""
    return derive_seed(seed, "judge") % 2**31


def imagine(
    targets: Sequence[TargetPolicy], episodes: Episodes, judge: Dynamics, effort: float = 1, seed: int = 0
) -> list[Imagined]:
    """The estimate is from the members' mean, and its error is how far single members differ about it."""
    rollouts = effort * np.clip(STEPS / episodes.horizon, 8, MOST_ROLLOUTS)
    counts = [judge.elites * math.ceil(rollouts * (PLANNER_SHARE if target.plans else 1)) for target in targets]
    members = [np.r_[np.arange(count) % judge.elites, np.full(count, judge.elites)] for count in counts]
    played = _play(targets, episodes, World(judge, episodes.data), members, seed)
    found = []
    for own, (plain, worst, best, known) in zip(members, played, strict=True):
        low, high = (interval(returns, own) for returns in (worst, best))
        pessimistic = Interval(low.value, low.low, max(low.high, high.high))
        found.append(Imagined(interval(plain, own), pessimistic, float(known[own == judge.elites].mean())))
    return found


def interval(returns: Array, members: Array) -> Interval:
    """`members` says which played each return. The highest number stands for their mean."""
    central, each = returns[members == members.max()], (np.bincount(members, returns) / np.bincount(members))[:-1]
    return around(central.mean(), np.sqrt(each.var(ddof=1) + central.var(ddof=1) / len(central)), len(each) - 1)


def _play(
    targets: Sequence[TargetPolicy], episodes: Episodes, world: World, members: list[Array], seed: int
) -> list[Array]:
    """For each target, each rollout's plain, worst and best return, and whether it stayed known.

    An ending is not drawn: what follows is weighted by the chance that there was none.
    """
    data, bounds, rng = episodes.data, Bounds.of(episodes), np.random.default_rng(seed)
    # The nth rollout of every policy in every member has the same start, so that they differ for no other reason.
    starts = rng.choice(episodes.starts, max(map(len, members)))
    turns = [np.r_[np.arange(len(own) // 2) // own.max(), np.arange(len(own) // 2)] for own in members]
    cuts, elites = np.cumsum(list(map(len, members)))[:-1], np.concatenate(members)
    rows = starts[np.concatenate(turns)]
    states, observations = world.start(rows, rng, elites), data.observations[rows].astype(float)
    acts, discounts = [target.episode(rng) for target in targets], episodes.discount ** np.arange(episodes.horizon)
    # Far from the data a model can promise anything.
    lowest, highest = np.array([data.rewards.min(), data.rewards.max()]) + np.array([-1, 1]) * np.ptp(data.rewards)

    returns, alive, known = np.zeros((3, len(elites))), np.ones(len(elites)), np.ones(len(elites), bool)
    for discount, left in zip(discounts, np.cumsum(discounts[::-1])[::-1], strict=True):
        if not (live := alive > NEGLIGIBLE).any():
            break
        parts = zip(acts, np.split(observations, cuts), np.split(live, cuts), strict=True)
        actions = np.concatenate([act(seen, own) for act, seen, own in parts if own.any()])
        step = world.step(states[live], actions, rng, elites[live])
        rewards = discount * np.nan_to_num(step.rewards).clip(lowest, highest)
        stopped = step.lost | (step.cut & (left > discount))  # A cut matters only if there is more to play.
        unknown = known[live] & (
            stopped | ~(step.uncertainty <= LENIENCE * world.threshold) | episodes.untried(actions)
        )
        known[live] &= ~unknown
        rest = (bounds.rates * left + bounds.endings * discount)[:, None]
        returns[0, live] += alive[live] * rewards
        returns[1:, live] += alive[live] * (known[live] * rewards + unknown * rest)
        alive[live] *= np.where(stopped, 0, 1 - step.terminals)
        states[live], observations[live] = step.states, step.next_observations
    return np.split(np.vstack([returns, known]), cuts, axis=1)
