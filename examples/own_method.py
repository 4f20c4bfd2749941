"""A method of your own, with a plain PyTorch network: regression on logged actions, weighted by their rewards.

On the command line, from this folder: leadline train own_method:weighted DATA --out RUN --sweep sharpness=0,20
"""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import torch
from torch import nn

import leadline
from leadline.engine.config import Weight
from leadline.engine.learner import Loss, Update
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.networks import Actor


@dataclass(frozen=True)
class WeightedConfig(PolicyConfig):
    rate: Weight = 3e-3
    """The learning rate."""
    sharpness: Weight = 20.0
    """How much more a row with a high reward counts. At 0, this is cloning."""


class PlainActor(Actor):
    def __init__(self, inputs, n, outputs):
        super().__init__()
        self.net = leadline.Stacked(lambda: nn.Sequential(nn.Linear(inputs, n), nn.ReLU(), nn.Linear(n, outputs)))

    def forward(self, observations):
        return torch.tanh(self.net(observations[:, None])[:, 0])


class Weighted(PolicyLearner):
    def __init__(self, config, space):
        super().__init__(config, space)
        self.policy = PlainActor(space.observations, config.width, space.actions)

    def update(self, batch, noise):
        weights = torch.softmax(self.settings.sharpness * batch.rewards, 1)
        error = (self.policy(batch.observations) - batch.actions).square().sum(-1)
        return Update({"regression": Loss(self.policy, (weights * error).sum(1), self.settings.rate)})


weighted = leadline.Method("weighted", WeightedConfig(steps=500, width=32), Weighted)

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        env = "InvertedPendulum-v5"
        data = leadline.collect(env, f"{folder}/play.npz", rows=3000)
        run = leadline.train(weighted, data, f"{folder}/run", env=env, seeds=2, sweep={"sharpness": [0, 20]})
        print(leadline.load_policy(f"{folder}/run", using=[weighted]).act(data.observations[0]))
        leadline.export(run, f"{folder}/policy.pt2")
