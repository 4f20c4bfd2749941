"""An actor for feedback loops: a linear control law, plus a network for what that leaves."""

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Scaling
from leadline.data.schema import Array
from leadline.dynamics.plant.log import Log
from leadline.engine.layers import StackedMLP
from leadline.engine.spaces import Space
from leadline.policies.networks import Actor


class FeedbackActor(Actor):
    """`law` and `view` are weights on the features and a 1. The network starts at zero, and is scaled by `reach`."""

    law: Tensor
    view: Tensor
    reach: Tensor

    def __init__(self, space: Space, hidden: list[int]) -> None:
        super().__init__()
        self.network = StackedMLP([space.observations, *hidden, space.actions], activation="silu")
        for tensor in self.network.layers()[-1]:
            torch.nn.init.zeros_(tensor)
        self.register_buffer("law", torch.zeros(1, space.observations + 1, space.actions))
        self.register_buffer("view", torch.zeros(1, space.observations + 1, space.observations))
        self.register_buffer("reach", torch.ones(1, 1, space.actions))

    def unbounded(self, observations: Tensor) -> Tensor:
        viewed = torch.baddbmm(self.view[:, -1:], observations, self.view[:, :-1])
        linear = torch.baddbmm(self.law[:, -1:], observations, self.law[:, :-1])
        return torch.addcmul(linear, self.reach, self.network(viewed[:, None])[:, 0])

    def forward(self, observations: Tensor) -> Tensor:
        return self.unbounded(observations).clamp(-1, 1)


class Viewed(nn.Module):
    """A stacked network that sees its first `features` inputs as `view_of` shows them."""

    view: Tensor

    def __init__(self, network: nn.Module, features: int) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("view", torch.eye(features + 1, features)[None])

    def forward(self, inputs: Tensor) -> Tensor:
        view, features = self.view[:, None], self.view.shape[-1]
        viewed = inputs[..., :features] @ view[:, :, :-1] + view[:, :, -1:]
        outputs: Tensor = self.network(torch.cat([viewed, inputs[..., features:]], -1))
        return outputs


def fill_views(module: nn.Module, data: Dataset, scaling: Scaling) -> None:
    """Set every `Viewed` and `FeedbackActor` within it to these logs' view."""
    if parts := [part for part in module.modules() if isinstance(part, Viewed | FeedbackActor)]:
        view = view_of(data, scaling)
        for part in parts:
            part.view.copy_(view)


def on_scale(law: Array, scaling: Scaling) -> Tensor:
    """From weights on the features and a 1, (..., feature, action) in the user's units, to the policy's scale."""
    seen, actions = scaling.observations, scaling.actions
    constant = law[..., -1, :] + seen.shift @ law[..., :-1, :] - actions.shift
    scaled = np.concatenate([seen.scale[:, None] * law[..., :-1, :], constant[..., None, :]], -2) * actions.gain
    return torch.tensor(scaled).float()


def view_of(data: Dataset, scaling: Scaling) -> Tensor:
    """What a controller looks at: each goal as the error from it, and the past as differences from the present.

    These are far smaller than the columns themselves, and a network would be slow to find them.
    """
    schema, log = data.schema, Log(data)
    features, seen, row = len(schema.features), len(schema.observations), log.rows.shape[1]
    columns = np.arange(features)
    columns[seen:] = (columns[seen:] - seen) % row
    newest = np.where(columns < seen, columns, seen + columns)
    is_past, view = newest != np.arange(features), np.eye(features)
    view[newest[is_past], is_past] = -1
    for goal, output in log.set_points.items():
        view[output, goal] = -1

    sample = evenly(data.observations, 20_000) @ view
    spread = sample.std(0)
    for column in range(row):  # All of a column's lags share one scale, so that noise is not blown up.
        own = is_past & (columns == column)
        spread[own] = np.sqrt(max(1, own.sum() / 4)) * max(spread[own].max(initial=0), 0.2 * log.scale.scale[column])
    gain = np.divide(1, spread, out=np.zeros(features), where=spread > 1e-9 * np.abs(sample).max(0))
    constant = scaling.observations.shift @ view - sample.mean(0)
    return torch.tensor(np.vstack([scaling.observations.scale[:, None] * view, constant]) * gain).float()
