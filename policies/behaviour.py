"""The logging policy, fitted by maximum likelihood, for logs that do not say how likely their actions were."""

import numpy as np
import torch

from leadline.data.columns import chunks
from leadline.data.dataset import Dataset
from leadline.data.schema import Array, Schema
from leadline.engine.device_rows import DeviceRows
from leadline.engine.learner import Loss, Update
from leadline.engine.loop import whole_blocks
from leadline.engine.noise import Noise
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows
from leadline.engine.spaces import Space
from leadline.engine.trainer import Trainer
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyLearner
from leadline.policies.bc import BCConfig
from leadline.policies.discrete import CategoricalActor
from leadline.policies.networks import GaussianActor
from leadline.policies.policy import Policy
from leadline.policies.support import Support

PASSES, MOST_STEPS = 60, 5_000


class Likelihood(PolicyLearner[BCConfig]):
    def __init__(self, config: BCConfig, space: Space) -> None:
        super().__init__(config, space)
        self.policy = (CategoricalActor if space.discrete else GaussianActor)(space, config.hidden)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        loss = -self.policy.log_prob(batch.observations, batch.actions)
        return Update({"likelihood": Loss(self.policy, loss, self.annealed(self.settings.rate, self.settings.anneal))})


def fit_behaviour(data: Dataset, schema: Schema, runtime: Runtime) -> Policy:
    """Few passes over small logs, which a longer fit would learn by heart. Too short to repay compiling."""
    config = BCConfig(steps=whole_blocks(min(MOST_STEPS, PASSES * len(data) / 256)), rate=2e-3, anneal=1)
    population, scaling, device = plan(config, 0, 1, {}), config.scaling(data, schema), runtime.device
    learner = population.build(lambda config: Likelihood(config, Space.of(schema))).to(device)
    rows = LoggedRows(DeviceRows(data, scaling, device), torch.arange(len(data), device=device), config.batch_size)
    Trainer(learner, rows, population.seeds, config.steps, Runtime(device, runtime.precision)).advance(config.steps)
    return Policy(learner.policy, schema, scaling, Support.of(data.observations))


def log_probs_of(policy: Policy, data: Dataset) -> Array:
    """The log-probability that a stochastic policy gives each logged action."""
    return np.concatenate([policy.log_prob(data.observations[rows], data.actions[rows]) for rows in chunks(len(data))])
