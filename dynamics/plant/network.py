"""A plant's members, run as one."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from leadline.dynamics.plant.log import Window
from leadline.dynamics.plant.member import Member


class PlantNetwork(nn.Module):
    """From windows (..., value) to each member's change of the outputs (..., member, output).

    The logs cannot say what an action does beyond the range that they tried. So there, each member has an opinion of
    its own: the action goes on working at `beyond` times its usual rate.
    """

    first: Tensor
    """The weights of every member's linear part, gates and carriers, side by side."""
    bias: Tensor
    weights: Tensor
    low: Tensor
    high: Tensor
    beyond: Tensor

    carried: Tensor

    def __init__(self, window: Window, **tensors: Tensor) -> None:
        super().__init__()
        self.window = window
        self.register_buffer("carried", torch.tensor([window.carried], dtype=torch.int64), persistent=False)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)
        _, self.members, self.units, self.outputs = self.weights.shape

    @classmethod
    def of(cls, window: Window, members: Sequence[Member], low: Tensor, high: Tensor, rates: Tensor) -> Self:
        """`low` and `high` bound each place in a window, and `rates` has a number for each member."""
        units = max(len(member.weights) for member in members)
        linear = torch.stack([member.linear for member in members], 1)
        gates, carriers = (
            torch.stack([pad(getattr(member, name), (0, units - len(member.weights))) for member in members], 1)
            for name in ("gates", "carriers")
        )
        first = torch.cat([part.flatten(1) for part in (linear, gates, carriers)], 1)
        weights = torch.stack([pad(member.weights, (0, 0, 0, units - len(member.weights))) for member in members])
        beyond = (linear[:-1] * (rates[:, None] - 1)).flatten(1)
        tensors = {"first": first[:-1], "bias": first[-1], "weights": weights, "low": low, "high": high}
        tensors["beyond"] = beyond
        return cls(window, **{name: tensor[None].contiguous() for name, tensor in tensors.items()})

    def past(self, windows: Tensor) -> Tensor:
        """The next windows, less their newest row. Selecting from a matrix is up to five times as quick."""
        return windows.flatten(0, -2).index_select(1, self.carried[0]).view(*windows.shape[:-1], self.carried.shape[1])

    def forward(self, windows: Tensor) -> Tensor:
        sizes = [self.members * size for size in (self.outputs, self.units, self.units)]
        changes, gates, carriers = (windows @ self.first[0] + self.bias[0]).split(sizes, -1)
        changes = changes + (windows - windows.clamp(self.low[0], self.high[0])) @ self.beyond[0]
        linear: Tensor = changes.unflatten(-1, (self.members, self.outputs))
        if not self.units:
            return linear
        units = (torch.sigmoid(gates) * carriers).unflatten(-1, (self.members, self.units, 1))
        summed: Tensor = linear + (units * self.weights[0]).sum(-2)
        return summed
