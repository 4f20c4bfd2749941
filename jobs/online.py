"""SAC trained online, as a source of datasets better than random play."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from leadline.engine.device_rows import DeviceRows
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.sources import GrowingRows
from leadline.engine.spaces import Space
from leadline.engine.trainer import Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import Row, as_dataset, at_random, following, play
from leadline.policies.policy import Policies, Policy
from leadline.policies.sac import SACConfig, sac
from leadline.policies.support import Support

RANDOM_STEPS, ROUND = 1_000, 100
CONFIG = SACConfig(cloning=0, temperature=0.05, entropy_backup=1, actor_anneal=0, critic_anneal=0)


class OnlineSAC:
    """One update for each step in the environment, after `RANDOM_STEPS` of random play that also fix the scaling."""

    policy: Policy

    def __init__(self, env: Env, steps: int, seed: int, runtime: Runtime) -> None:
        self.env, self.steps, self.seed, self.runtime = env, steps, seed, runtime

    def rows(self) -> Iterator[Row]:
        """Everything that it experiences, in order. `policy` is the latest; after `steps` rows it no longer learns."""
        rng = np.random.default_rng(self.seed)
        behaviour = at_random(self.env, rng)
        played = play(self.env, lambda observation, first: behaviour(observation, first), self.seed)
        fresh = list(islice(played, RANDOM_STEPS))
        yield from fresh
        data = as_dataset(self.env, iter(fresh), len(fresh))
        scaling = CONFIG.scaling(data, data.schema)
        space, device = Space.of(data.schema), self.runtime.device
        replay = GrowingRows(self.steps + ROUND, Transitions.width(space), CONFIG.batch_size, device)
        population = plan(replace(sac, config=CONFIG), self.seed, 1, {})
        learner = population.build(lambda method: method.new_learner(data.schema, scaling)).to(device)
        trainer = Trainer(learner, replay, [self.seed], self.steps, self.runtime)
        support = Support.of(data.observations)
        while True:
            table = DeviceRows(as_dataset(self.env, iter(fresh), len(fresh)), scaling, device)
            replay.add(table(torch.arange(len(fresh), device=device)))
            trainer.advance(ROUND)
            if not trainer.running:
                raise InputError("SAC went non-finite in this environment. Try another --seed.")
            self.policy = Policies(learner.policy, data.schema, scaling, support)[0]
            behaviour = following(self.policy, rng)
            if len(replay) >= self.steps:
                break
            fresh = list(islice(played, ROUND))
            yield from fresh
        yield from played
