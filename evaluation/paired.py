"""Compare a policy with a plant's logs in pairs: on the same hours, with the same goals and disturbances.

Each member of the judge replays its own residuals, so under the logged actions it would give back the logs exactly.
All that it adds is what the difference in actions causes.
"""

from collections.abc import Sequence

import numpy as np

from leadline.data.episodes import ages
from leadline.data.schema import Array
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.world import World
from leadline.evaluation.imagined import Bounds
from leadline.evaluation.logs import Episodes
from leadline.evaluation.playing import Compared, Conduct, Played, play
from leadline.evaluation.statistics import Interval, weighted_mean
from leadline.evaluation.targets import TargetPolicy

MOST_STEPS, LEAST_EPISODES, PLANNER_EPISODES = 40_000, 10, 5
# A controller takes over this share of the horizon early, so that the bump of taking over is not counted.
RUN_IN = 0.15
# Members share some errors, so an interval reaches this much beyond the furthest one, and this share of the gap more.
BEYOND_MEMBERS, SHARED_ERROR = 1.3, 0.1
# A step is unknown if an observation is this share of its logged range outside it, or the members differ this many
# times as much as would halt MOReL.
OUTSIDE, LENIENCE = 0.1, 4


def compare(values: Array, logged: Array, weights: Array) -> Compared:
    """`values` are shaped (member, episode). The middle member speaks, and the others bound its error."""
    by_member, typical = np.average(values, 1, weights), np.median(values, 0)
    centre = float(np.median(by_member))
    gap = centre - float(np.average(logged, weights=weights))
    reach = np.hypot(
        BEYOND_MEMBERS * np.array([centre - by_member.min(), by_member.max() - centre]), SHARED_ERROR * gap
    )

    def interval(value: float, samples: Array) -> Interval:
        sampled = weighted_mean(samples, weights)
        below, above = np.hypot(reach, sampled.high - sampled.value).tolist()
        return Interval(value, value - below, value + above)

    return Compared(interval(centre, typical), interval(gap, typical - logged))


def compare_returns(returns: Array, logged: Array, weights: Array) -> Compared:
    """One rare event can lift a mean further than its spread shows, so a gain must survive losing its best episode."""
    (own, gap), gaps = compare(returns, logged, weights), np.median(returns, 0) - logged
    if len(gaps) < 2:
        return Compared(own, gap)
    without = (weights @ gaps - weights * gaps) / (weights.sum() - weights)
    return Compared(own, gap._replace(low=gap.low - float(np.average(gaps, weights=weights) - without.min())))


def replay(
    targets: Sequence[TargetPolicy], episodes: Episodes, judge: Dynamics, seed: int = 0, replayed: bool = True
) -> list[Played]:
    """Unless `replayed`, each step gets the residual of a random logged one instead of its own.

    Where episodes can end, an unknown step may end one in a way that the logs never did. So for the bottom of the
    interval, it and all that follows are worth the least that the logs have shown.
    """
    data, horizon, conduct = episodes.data, episodes.horizon, Conduct(episodes.data)
    most = PLANNER_EPISODES * horizon if any(target.plans for target in targets) else MOST_STEPS
    episodes = episodes.thinned(max(most, min(most // 4000, LEAST_EPISODES) * horizon))
    early = np.minimum(ages(data.ends)[episodes.starts], int(RUN_IN * horizon))
    shape = len(targets), judge.elites, len(episodes)
    starts, members = np.tile(episodes.starts - early, shape[1]), np.arange(shape[1]).repeat(shape[2])
    world, now = (
        World(judge, data, "epistemic", replayed=replayed),
        data.observations[:, : len(data.schema.observations)],
    )
    low, high = np.array([now.min(0), now.max(0)]) + OUTSIDE * np.ptp(now, axis=0) * np.array([[-1], [1]])

    clock = np.tile(-early, shape[0] * shape[1])
    bounds, can_end, lost = Bounds.of(episodes), bool(data.terminals.any()), np.zeros(len(clock), bool)
    totals, largest = np.zeros((len(clock), 4 + conduct.width)), np.zeros((len(clock), conduct.width))
    rollouts = [starts] * len(targets), [members] * len(targets)
    for moment in play(targets, world, *rollouts, horizon + early.max(), np.random.default_rng(seed)):
        step, age, figures = moment.step, clock[moment.live], conduct.of_moment(moment)
        reached = step.next_observations[:, : len(low)]
        known = ((reached >= low) & (reached <= high)).all(1) & ~episodes.untried(moment.actions)
        known &= step.uncertainty <= LENIENCE * world.threshold
        rewards = np.nan_to_num(step.rewards, nan=data.rewards.min()).clip(-1e100, 1e100)
        ending = can_end & ~known & ~lost[moment.live]
        lost[moment.live] |= ending
        worst = np.where(lost[moment.live], bounds.rates[0] + ending * bounds.endings[0], rewards)
        earned = np.column_stack([rewards, worst]) * episodes.discount ** age.clip(0)[:, None]
        counted = (moment.alive * (age >= 0) * (age < horizon))[:, None]
        totals[moment.live] += counted * np.column_stack([np.ones(len(age)), known, earned, figures])
        largest[moment.live] = np.maximum(largest[moment.live], figures * (counted > 0))
        clock += 1

    logged = [episodes.totals(column) / episodes.lengths for column in conduct.of_logs(data, episodes.rows).T]
    found = []
    for own, moves in zip(totals.reshape(*shape, -1), largest.reshape(*shape, -1), strict=True):
        steps, known, returns, at_worst, *sums = own.transpose(2, 0, 1)
        rates = [compare(x / steps.clip(min=1), y, episodes.weights) for x, y in zip(sums, logged, strict=True)]
        moves = np.median(moves.max(1), 0)[len(conduct.limits) :]
        usual, lowest = (compare_returns(each, episodes.returns, episodes.weights) for each in (returns, at_worst))
        compared = Compared(*(own._replace(low=min(own.low, low.low)) for own, low in zip(usual, lowest, strict=True)))
        found.append(Played(compared, compared.own, float(known.sum() / steps.sum()), rates, moves))
    return found
