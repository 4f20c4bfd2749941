"""Tune a controller's few parameters by the cross-entropy method, on trials in the pessimistic model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from leadline.data.schema import Array
from leadline.dynamics.model import ran_away
from leadline.dynamics.pessimism import StepMap
from leadline.engine.actuators import Actuators
from leadline.engine.noise import FreshNoise
from leadline.planners.constraints import Constraints
from leadline.policies.method import Setup

CANDIDATES, BEST = 32, 7
# From scaled features to scaled actions, both shaped (candidate, lane, column). It is called for consecutive steps.
Controllers = Callable[[Tensor], Tensor]


class SharedNoise(FreshNoise):
    """Every candidate meets the same draws."""

    def _read(self, pool: int, start: int, stop: int) -> Tensor:
        return super()._read(pool, start, stop).expand(CANDIDATES, -1)


@dataclass(frozen=True)
class Trials:
    setup: Setup
    pessimism: StepMap
    """One member's."""
    rng: np.random.Generator
    lanes: int = 24
    run_in: float = 0.0
    """The first part of each trial, which does not count."""

    @cached_property
    def steps(self) -> int:
        """Long enough for a loop to settle, or to show that it will not."""
        return int(min(200 + 6 * self.setup.schema.history, np.quantile(self.setup.data.lengths, 0.9) + 1))

    @cached_property
    def constraints(self) -> Constraints:
        return Constraints(self.setup.data, self.setup.schema, self.setup.scaling, 1)

    @cached_property
    def episodic(self) -> bool:
        return bool(self.setup.data.lengths.max() < 2 * self.steps)

    def starts(self, candidates: int, noise: FreshNoise | None) -> Tensor:
        data, setup = self.setup.data, self.setup
        numbers = self.rng.choice(data.starts if self.episodic else len(data), self.lanes)
        seen = torch.from_numpy(setup.scaling.observations.apply(data.observations[numbers]))
        return setup.model.start(seen.expand(candidates, -1, -1), torch.tensor(numbers).expand(candidates, -1), noise)

    @torch.inference_mode()
    def scores(self, controllers: Controllers, strictness: float) -> Array:
        """Each candidate's mean reward, less what it is fined for going over a constraint's budget."""
        model, noise, actuators = (
            self.setup.model,
            SharedNoise(self.rng),
            Actuators(self.setup.schema, self.setup.scaling),
        )
        states = self.starts(CANDIDATES, noise)
        alive, total, used = torch.ones(CANDIDATES, self.lanes), torch.zeros(CANDIDATES), torch.zeros(CANDIDATES, 1)
        first = 0 if self.episodic else int(self.run_in * self.steps)
        for time in range(self.steps + first):
            seen = model.observe(states)
            step, following = model.step(states, actuators(controllers(seen), seen), noise)
            step = self.pessimism(step)
            counted = alive * (time >= first)
            total += (counted * (step.rewards - step.penalties)).mean(1)
            if len(self.constraints):
                used = used + (counted[..., None] * self.constraints(step)[0]).mean(1)
            alive = alive * (1 - step.terminals)
            states = torch.where(ran_away(step.next_observations, seen)[..., None], states, following)
        fines = strictness * self.constraints.typical * (used / self.steps).clamp(min=1).log().sum(1)
        return np.asarray((total / self.steps - fines).nan_to_num(-1e30))


def search(trials: Trials, build: Callable[[Array], Controllers], size: int, rounds: int) -> Array:
    """The best `size` parameters, which start as standard normals. Constraints weigh more with each round."""
    mean, covariance = np.zeros(size), np.eye(size)
    weights = np.log(BEST + 0.5) - np.log(np.arange(1, BEST + 1))
    weights /= weights.sum()
    for strictness in np.geomspace(0.1, 1, rounds):
        candidates = trials.rng.multivariate_normal(mean, covariance, CANDIDATES)
        candidates[0] = mean
        best = candidates[np.argsort(-trials.scores(build(candidates), strictness), kind="stable")[:BEST]]
        # Measured from the old mean, the spread stays wide along the way that the search is going.
        covariance = 0.5 * covariance + 0.5 * (weights * (best - mean).T) @ (best - mean)
        mean = weights @ best
    return mean
