"""A model of your own: a plain PyTorch module, of which Leadline trains a Gaussian ensemble.

Any model-based method can then use it. On the command line, from this folder:

    leadline train mopo DATA --out RUN --model own_model:Residual
"""

from tempfile import TemporaryDirectory

import torch
from torch import nn

import leadline


class Residual(nn.Module):
    """A linear map with a small network beside it. Its inputs are a scaled observation and action."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.rest = nn.Sequential(nn.Linear(inputs, 32), nn.SiLU(), nn.Linear(32, outputs))

    def forward(self, x):
        return self.linear(x) + self.rest(x)


def fallen(observations, actions, next_observations):
    """What you already know need not be learned."""
    return torch.abs(next_observations[:, 1]) > 0.2


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        data = leadline.collect("InvertedPendulum-v5", f"{folder}/play.npz", rows=5000)
        model = leadline.train_dynamics(data, f"{folder}/model", model=Residual, steps=500, figures=False)
        short = {"steps": 200, "width": 32, "seeds": 2, "env": "InvertedPendulum-v5"}
        leadline.train("mopo", data, f"{folder}/run", model, terminal_function=fallen, **short)

        reopened = leadline.load_dynamics(f"{folder}/run", using=[Residual])
        print("Predicted:", reopened.predict(data.observations[0], data.actions[0]).next_observations)
        print("Logged:   ", data.next_observations[0])
