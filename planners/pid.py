"""A PID with feedforward for each loop, or a switch for an action with levels, tuned in the pessimistic model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leadline.data.schema import Array
from leadline.dynamics.pessimism import Penalty
from leadline.engine.config import Size
from leadline.engine.learner import Update
from leadline.engine.noise import Noise, derive_seed
from leadline.engine.spaces import Space
from leadline.engine.transitions import NumberedTransitions, Transitions
from leadline.engine.typed import to_json
from leadline.planners.loops import Loops, Tuning, law_of
from leadline.planners.starts import Starts
from leadline.planners.tuning import Controllers, Trials, search
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.feedback import FeedbackActor, on_scale
from leadline.policies.method import Method, Setup


def tune_loops(setup: Setup, member: int, rounds: int) -> list[Tuning]:
    population, dynamics = setup.population, setup.dynamics
    assert dynamics is not None
    rng = np.random.default_rng(derive_seed(population.seeds[member], "tuning"))
    trials = Trials(setup, population.configs[member].step_map(dynamics, setup.rewards), rng)
    loops = Loops(trials)

    def build(candidates: Array) -> Controllers:
        laws = on_scale(np.stack([law_of(loops.tunings(each), setup.schema) for each in candidates]), setup.scaling)
        return lambda seen: torch.baddbmm(laws[:, -1:], seen, laws[:, :-1]).clamp(-1, 1)

    return loops.tunings(search(trials, build, loops.size, rounds))


@dataclass(frozen=True)
class PIDConfig(PolicyConfig):
    rounds: Size = 16
    """Rounds of the search for the gains."""


class PID(PolicyLearner[PIDConfig]):
    """The search is all of its training. An update changes nothing, and says how far it is from the logged actions."""

    ignores = ("width", "depth")
    Batch = NumberedTransitions
    policy: FeedbackActor

    def __init__(self, config: PIDConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = FeedbackActor(space, [1])

    def prepare(self, setup: Setup) -> None:
        self.tunings = [tune_loops(setup, member, self.config.rounds) for member in range(len(self.step))]
        self.policy.law.copy_(on_scale(np.stack([law_of(each, setup.schema) for each in self.tunings]), setup.scaling))

    def findings(self, member: int) -> dict[str, Any]:
        return {"loops": to_json(self.tunings[member])}

    def update(self, batch: Transitions, noise: Noise) -> Update:
        distance: Tensor = (self.policy(batch.observations) - batch.actions).square().sum(-1)
        return Update({}, metrics={"policy/distance_to_data": distance})


pid = Method(
    name="pid",
    learner=PID,
    config=PIDConfig(steps=1, rounds=16),
    source=Starts(),
    # A few gains cannot exploit a model, and must already suit every member, so the penalty is only a guard.
    pessimism=Penalty(uncertainty="epistemic", penalty=0.02, allowance=1),
    history=2,
    compiles=False,
)
