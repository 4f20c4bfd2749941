"""SAC trained online, as a source of datasets better than random play."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch

from leadline.data.dataset import Dataset
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows
from leadline.engine.table import build_table, space_of
from leadline.engine.trainer import Trainer
from leadline.errors import InputError
from leadline.evaluation.collection import Row, as_dataset, at_random, following, play
from leadline.evaluation.simulator import Env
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
        trainer, source = self._trainer(data, build_table(data, scaling, self.runtime.device))
        filled, support = len(data), Support.of(data.observations)
        while True:
            source.choices = torch.arange(filled, device=trainer.device)[None]
            trainer.advance(ROUND)
            if not trainer.running:
                raise InputError("SAC went non-finite in this environment. Try another --seed.")
            assert isinstance(trainer.learner, PolicyLearner)
            self.policy = Policies(trainer.learner.policy, data.schema, scaling, support)[0]
            behaviour = following(self.policy, rng)
            if filled >= self.steps:
                break
            fresh = list(islice(played, ROUND))
            yield from fresh
            block = build_table(as_dataset(self.env, iter(fresh), ROUND), scaling, self.runtime.device)
            source.table[filled : filled + ROUND] = block
            filled += ROUND
        yield from played

    def _trainer(self, data: Dataset, first_rows: torch.Tensor) -> tuple[Trainer, LoggedRows]:
        population = plan(CONFIG, self.seed, 1, {})
        learner = population.build(lambda config: self.learner(config, space_of(data.schema))).to(self.runtime.device)
        table = torch.cat([first_rows, first_rows.new_zeros(self.steps + ROUND, first_rows.shape[1])])
        source = LoggedRows(table, torch.arange(len(data)), CONFIG.batch_size)
        return Trainer(learner, source, population.seeds, self.steps, self.runtime), source
