"""A judge earns its vote by giving the logs' own return to a fitted copy of the policy that made them."""

from dataclasses import replace

import numpy as np
import torch

from leadline.console import figure
from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.trained import Check, Dynamics
from leadline.engine.actuators import Actuators
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.evaluation.from_logs import FromLogs
from leadline.evaluation.imagined import imagine
from leadline.evaluation.logs import Episodes
from leadline.evaluation.paired import replay
from leadline.evaluation.targets import TargetPolicy
from leadline.policies.clone import Clone, clone, shortfall
from leadline.policies.method import Setup

# The copy is not the logging policy, so it may miss by the spread of the logged returns, or by this share of a
# reward's spread at every step.
EACH_STEP = 0.1


class NoisyClone:
    """The `clone` of a controller, plus whatever that left unexplained in a random logged row."""

    def __init__(self, data: Dataset, seed: int) -> None:
        setup = Setup(plan(clone, seed, 1, {}), data, data.schema, Runtime())
        trainer = setup.trainer()
        trainer.advance(trainer.steps)
        assert isinstance(trainer.learner, Clone)
        self.actor, self.scaling, self.schema = trainer.learner.policy, setup.scaling, data.schema
        self.actuators = Actuators(replace(data.schema, max_move=()), setup.scaling)
        rows, self.rng = evenly(np.arange(len(data)), 20_000), np.random.default_rng(seed)
        logged = torch.from_numpy(self.scaling.actions.apply(data.actions[rows]))
        self.noise = shortfall(self._asked(data.observations[rows])[0], logged)

    @torch.no_grad()
    def _asked(self, observations: Array) -> torch.Tensor:
        return self.actor.unbounded(torch.from_numpy(self.scaling.observations.apply(observations))[None])

    def act(self, observations: Array) -> Array:
        asked = self._asked(observations) + self.noise[self.rng.integers(len(self.noise), size=len(observations))]
        return self.scaling.actions.invert(self.actuators(asked.nan_to_num().clamp(-1, 1), asked)[0].numpy())


def reproduces_logs(judge: Dynamics, from_logs: FromLogs, episodes: Episodes, seed: int) -> tuple[Check, float]:
    """Also says how far the judge fell short. It may not replay its own residuals, or any model would pass."""
    data = episodes.data
    if judge.replays and not data.schema.discrete:
        copy = TargetPolicy(NoisyClone(data, seed), data.schema)
    else:
        copy = TargetPolicy(from_logs.logging_policy, data.schema, sampled=True)
    (found,) = (
        replay([copy], episodes, judge, seed, False) if judge.replays else imagine([copy], episodes, judge, 1, seed)
    )
    gap, logged = found.returns.gap, episodes.logged.value
    allowed = max(episodes.returns.std(), EACH_STEP * episodes.lengths.mean() * data.rewards.std(), 1e-3 * abs(logged))
    finding = (
        f"It gives a fitted copy of the logging policy a return of {figure(found.returns.own.value)}, where the logs "
        f"have {figure(logged)}."
    )
    return Check("it reproduces the logs' return", bool(abs(gap.value) <= allowed), finding), max(0, -gap.value)
