"""SAC trained online, as a source of datasets better than random play."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from leadline.engine.device_rows import DeviceRows, space_of
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows, gather
from leadline.engine.trainer import Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.collection import Row, as_dataset, at_random, following, play
from leadline.policies.base import PolicyLearner
from leadline.policies.policy import Policies, Policy
from leadline.policies.sac import SACConfig
from leadline.policies.support import Support

RANDOM_STEPS, ROUND = 1_000, 100
CONFIG = SACConfig(cloning=0, temperature=0.05, entropy_backup=1, actor_anneal=0, critic_anneal=0)


class OnlineSAC:
    """One update for each step in the environment, after `RANDOM_STEPS` of random play that also fix the scaling."""

    policy: Policy

    def __init__(self, env: Env, learner: type[PolicyLearner[Any]], steps: int, seed: int, runtime: Runtime) -> None:
        self.env, self.learner, self.steps, self.seed, self.runtime = env, learner, steps, seed, runtime

    def rows(self) -> Iterator[Row]:
        """Everything that it experiences, in order. `policy` is the latest; after `steps` rows it no longer learns."""
        rng = np.random.default_rng(self.seed)
        behaviour = at_random(self.env, rng)
        played = play(self.env, lambda observation, first: behaviour(observation, first), self.seed)
        fresh = list(islice(played, RANDOM_STEPS))
        yield from fresh
        data = as_dataset(self.env, iter(fresh), len(fresh))
        scaling = CONFIG.scaling(data, data.schema)
        space, device = space_of(data.schema), self.runtime.device
        replay = torch.zeros(self.steps + ROUND, Transitions.width(space), device=device)
        source = LoggedRows(partial(gather, replay), torch.zeros(0), CONFIG.batch_size)
        learner = plan(CONFIG, self.seed, 1, {}).build(lambda config: self.learner(config, space)).to(device)
        trainer = Trainer(learner, source, [self.seed], self.steps, self.runtime)
        filled, support = 0, Support.of(data.observations)
        while True:
            table = DeviceRows(as_dataset(self.env, iter(fresh), len(fresh)), scaling, device)
            replay[filled : filled + len(fresh)] = table(torch.arange(len(fresh), device=device))
            filled += len(fresh)
            source.choices = torch.arange(filled, device=device)[None]
            trainer.advance(ROUND)
            if not trainer.running:
                raise InputError("SAC went non-finite in this environment. Try another --seed.")
            self.policy = Policies(learner.policy, data.schema, scaling, support)[0]
            behaviour = following(self.policy, rng)
            if filled >= self.steps:
                break
            fresh = list(islice(played, ROUND))
            yield from fresh
        yield from played
