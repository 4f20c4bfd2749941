"""Many policies played at once in a model, and a tally of what each does besides earning rewards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.dynamics.formulas import StepFormula, held_scale, unscaled
from leadline.dynamics.world import Outcomes, World
from leadline.evaluation.statistics import Interval
from leadline.evaluation.targets import TargetPolicy

# A rollout is dropped once the chance that its episode has lasted so long is below this.
NEGLIGIBLE = 1e-4


class Moment(NamedTuple):
    """One step of the rollouts that are `live`."""

    live: Array
    alive: Array
    """The chance that each episode has lasted until now. An ending is not drawn: what follows is weighted by this."""
    observations: Array
    previous: Array
    """The actions of the step before."""
    actions: Array
    step: Outcomes


class Compared(NamedTuple):
    own: Interval
    gap: Interval
    """From the logs' figure to the policy's own."""

    def unbounded(self) -> "Compared":
        return Compared(self.own.unbounded(), self.gap.unbounded())


class Played(NamedTuple):
    """What a judge saw of one policy."""

    returns: Compared
    pessimistic: Interval
    """An unknown step is followed by the worst that the logs show, and at the top of the interval by the best."""
    known: float
    """The share of its play that the judge has grounds for."""
    conduct: list[Compared]
    """The mean for each step, of each figure that `Conduct` gives."""
    largest_moves: Array

    def unbounded(self) -> "Played":
        """The members of a wrong judge agree as closely as those of a right one, so their spread bounds nothing."""
        conduct = [each.unbounded() for each in self.conduct]
        return self._replace(
            returns=self.returns.unbounded(), pessimistic=self.pessimistic.unbounded(), conduct=conduct
        )


def play(
    targets: Sequence[TargetPolicy],
    world: World,
    starts: Sequence[Array],
    members: Sequence[Array],
    steps: int,
    rng: np.random.Generator,
) -> Iterator[Moment]:
    """`starts` and `members` have an entry for each rollout of each target. Rollouts are joined in that order."""
    data, cuts = world.data, np.cumsum(list(map(len, starts)))[:-1]
    rows, players = np.concatenate(starts), np.concatenate(members)
    states, observations = world.start(rows, rng, players), data.observations[rows].astype(float)
    acts, alive = [target.episode(rng) for target in targets], np.ones(len(rows))
    previous = np.full((len(rows), *data.actions.shape[1:]), np.nan)
    for _ in range(steps):
        if not (live := alive > NEGLIGIBLE).any():
            return
        parts = zip(acts, np.split(observations, cuts), np.split(live, cuts), strict=True)
        actions = np.concatenate([act(seen, own) for act, seen, own in parts if own.any()])
        step = world.step(states[live], actions, rng, players[live])
        yield Moment(live, alive[live], observations[live], previous[live], actions, step)
        alive[live] *= np.where(step.lost, 0, 1 - step.terminals)
        states[live], observations[live], previous[live] = step.states, step.next_observations, actions


class Conduct:
    """Of each step: whether it breaks each limit, and then how far it moves each continuous action."""

    def __init__(self, data: Dataset) -> None:
        self.schema = schema = data.schema
        self.limits = [StepFormula(text, schema, unscaled(schema), held_scale(data)) for text in schema.limits]
        self.width = len(self.limits) + len(schema.low)

    def __call__(self, observations: Array, previous: Array, actions: Array, following: Array) -> Array:
        step = [torch.from_numpy(np.asarray(x, float)) for x in (observations, self.schema.encode(actions), following)]
        broken = [(limit(*step) != 1).numpy() for limit in self.limits]
        moves = [] if self.schema.discrete else [np.nan_to_num(np.abs(actions - previous))]
        return np.column_stack([np.empty((len(actions), 0)), *broken, *moves])

    def of_moment(self, moment: Moment) -> Array:
        return self(moment.observations, moment.previous, moment.actions, moment.step.next_observations)

    def of_logs(self, data: Dataset, rows: Array) -> Array:
        previous = data.actions[rows - 1 + data.ends[rows - 1]]
        return self(data.observations[rows], previous, data.actions[rows], data.following(rows))
