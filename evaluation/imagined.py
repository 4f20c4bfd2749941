"""Estimate returns by playing whole episodes in a judge: an ensemble that the policies were not trained in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leadline.data.schema import Array
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.world import World
from leadline.evaluation.logs import Episodes
from leadline.evaluation.playing import Compared, Conduct, Played, play
from leadline.evaluation.statistics import Interval, around, difference, weighted_mean
from leadline.evaluation.targets import TargetPolicy

# Each member plays about this many steps for a policy. As many as in all of them together are played in their mean.
STEPS, MOST_ROLLOUTS, PLANNER_SHARE = 8_000, 200, 0.1
# One unknown step spoils a whole episode here, so the threshold is this much higher than MOReL's.
LENIENCE = 2
# Rewards have met no ceiling if the best lies this many standard deviations above all but a thousandth of them.
THIN_TAIL = 0.1


@dataclass(frozen=True)
class Bounds:
    """What the logs show of the rest of an episode, at worst and at best."""

    rates: Array
    """The mean reward of the worst episode, and the highest reward of all. Either may be 0, for an early ending."""
    endings: Array
    frontier: float
    """A step that pays more lies beyond the logs, where there may be a limit that they always kept within."""

    @classmethod
    def of(cls, episodes: Episodes) -> "Bounds":
        rewards, terminals = episodes.data.rewards, episodes.data.terminals
        going_on, endings = np.where(terminals, 0, rewards), rewards[terminals]
        worst = (episodes.totals(going_on[episodes.rows]) / episodes.lengths).min(initial=0)
        # Rewards that are never positive are costs, whose ceiling is 0.
        thin = rewards.max() > 0 and rewards.max() - np.quantile(rewards, 0.999) > THIN_TAIL * rewards.std()
        return cls(
            rates=np.array([worst, going_on.max(initial=0)]),
            endings=np.array([endings.min(initial=0), endings.max(initial=0)]),
            frontier=float(rewards.max()) if thin else math.inf,
        )


def imagine(
    targets: Sequence[TargetPolicy], episodes: Episodes, judge: Dynamics, effort: float = 1, seed: int = 0
) -> list[Played]:
    """The estimate is from the members' mean, and its error is how far single members differ about it."""
    rollouts = effort * np.clip(STEPS / episodes.horizon, 8, MOST_ROLLOUTS)
    counts = [judge.elites * math.ceil(rollouts * (PLANNER_SHARE if target.plans else 1)) for target in targets]
    members = [np.r_[np.arange(count) % judge.elites, np.full(count, judge.elites)] for count in counts]
    played = _play(targets, episodes, World(judge, episodes.data), members, seed)
    logged = Conduct(episodes.data).of_logs(episodes.data, episodes.rows).T
    logs = [weighted_mean(episodes.totals(each) / episodes.lengths, episodes.weights) for each in logged]
    found = []
    for own, (plain, worst, best, known, *conduct) in zip(members, played, strict=True):
        low, high, returns = (interval(each, own) for each in (worst, best, plain))
        means = [interval(each, own) for each in conduct[: len(logs)]]
        found.append(
            Played(
                Compared(returns, difference(returns, episodes.logged)),
                pessimistic=Interval(low.value, low.low, max(low.high, high.high)),
                known=float(known[own == judge.elites].mean()),
                conduct=[Compared(mean, difference(mean, log)) for mean, log in zip(means, logs, strict=True)],
                largest_moves=np.array(
                    [each.max() for each in conduct[len(logs) + len(episodes.data.schema.limits) :]]
                ),
            )
        )
    return found


def interval(returns: Array, members: Array) -> Interval:
    """`members` says which played each return. The highest number stands for their mean."""
    central, each = returns[members == members.max()], (np.bincount(members, returns) / np.bincount(members))[:-1]
    return around(central.mean(), np.sqrt(each.var(ddof=1) + central.var(ddof=1) / len(central)), len(each) - 1)


def _play(
    targets: Sequence[TargetPolicy], episodes: Episodes, world: World, members: list[Array], seed: int
) -> list[Array]:
    """For each target, each rollout's plain, worst and best return, whether it stayed known, and its conduct.

    That is the mean of each figure, and then the largest.
    """
    data, bounds, rng = episodes.data, Bounds.of(episodes), np.random.default_rng(seed)
    # The nth rollout of every policy in every member has the same start, so that they differ for no other reason.
    starts = rng.choice(episodes.starts, max(map(len, members)))
    turns = [np.r_[np.arange(len(own) // 2) // own.max(), np.arange(len(own) // 2)] for own in members]
    moments = play(targets, world, [starts[own] for own in turns], members, episodes.horizon, rng)
    discounts, conduct, lanes = (
        episodes.discount ** np.arange(episodes.horizon),
        Conduct(data),
        sum(map(len, turns)),
    )
    # Far from the data a model can promise anything.
    lowest, highest = np.array([data.rewards.min(), data.rewards.max()]) + np.array([-1, 1]) * np.ptp(data.rewards)

    returns, known, steps = np.zeros((3, lanes)), np.ones(lanes, bool), np.zeros(lanes)
    sums, largest = np.zeros((2, conduct.width, lanes))
    for discount, left, moment in zip(discounts, np.cumsum(discounts[::-1])[::-1], moments, strict=False):
        live, alive, step = moment.live, moment.alive, moment.step
        rewards = discount * np.nan_to_num(step.rewards).clip(lowest, highest)
        stopped = step.lost | (step.cut & (left > discount))  # A cut matters only if there is more to play.
        beyond = episodes.untried(moment.actions) | (step.rewards > bounds.frontier)
        unknown = known[live] & (stopped | beyond | ~(step.uncertainty <= LENIENCE * world.threshold))
        known[live] &= ~unknown
        rest = (bounds.rates * left + bounds.endings * discount)[:, None]
        returns[0, live] += alive * rewards
        returns[1:, live] += alive * (known[live] * rewards + unknown * rest)
        figures = conduct.of_moment(moment).T
        steps[live], sums[:, live] = steps[live] + alive, sums[:, live] + alive * figures
        largest[:, live] = np.maximum(largest[:, live], figures)
    return np.split(np.vstack([returns, known, sums / steps, largest]), np.cumsum(list(map(len, turns)))[:-1], axis=1)
