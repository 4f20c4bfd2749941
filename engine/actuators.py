"""What actuators can really do with a proposed action: move only so far in a step, or take only certain levels."""

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.scaling import Scaling
from leadline.data.schema import Schema

# A move is kept short of its limit by this share of the action's size, which covers rounding to float32.
ROUNDING = 3e-7


class Actuators(nn.Module):
    """Maps proposed actions to allowed ones, on a given scale. Gradients pass through a choice of level unchanged.

    The previous action is read from the history among the features.
    """

    low: Tensor
    high: Tensor
    move: Tensor
    gain: Tensor
    offset: Tensor
    levels: Tensor
    first_levels: Tensor
    stepped: Tensor

    def __init__(self, schema: Schema, scaling: Scaling, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.limits_moves, self.has_levels = bool(schema.max_move), any(schema.levels)
        self.previous, scale = schema.previous_actions, scaling.actions
        if not self.needed:
            return
        bounds, stepped = np.array([schema.low, schema.high]), np.array(schema.stepped)
        tensors = dict(zip(("low", "high"), (bounds - scale.shift) * scale.gain, strict=True))
        if self.limits_moves:
            past = scaling.observations[self.previous]
            moves = (np.array(schema.max_move) - ROUNDING * np.abs(bounds).max(0) * ~stepped).clip(min=0)
            tensors |= {"move": moves * scale.gain, "gain": past.scale * scale.gain}
            tensors["offset"] = (past.shift - scale.shift) * scale.gain
        if self.has_levels:
            most = max(map(len, schema.levels))
            levels = np.array([np.resize(own or [0], most) for own in schema.levels])
            tensors |= {"levels": ((levels.T - scale.shift) * scale.gain).T, "stepped": stepped}
            tensors["first_levels"] = most * np.arange(len(levels))
        for name, values in tensors.items():
            tensor = torch.tensor(values[None, None])
            self.register_buffer(name, tensor.to(dtype) if tensor.is_floating_point() else tensor, persistent=False)

    @property
    def needed(self) -> bool:
        return self.limits_moves or self.has_levels

    def forward(self, actions: Tensor, features: Tensor) -> Tensor:
        """Axes are population, batch, column."""
        if not self.needed:
            return actions
        allowed = actions.clamp(self.low, self.high)
        if self.limits_moves:
            previous = features[..., self.previous] * self.gain + self.offset
            allowed = allowed.clamp(previous - self.move, previous + self.move)
        if not self.has_levels:
            return allowed
        distances = (self.levels - allowed[..., None]).abs()
        if self.limits_moves:
            beyond = (self.levels - previous[..., None]).abs() - self.move[..., None] * (1 + 1e-4)
            distances = distances + 1e6 * beyond.clamp(min=0)
        nearest = self.levels.take(self.first_levels + distances.argmin(-1))
        return torch.where(self.stepped, nearest + (allowed - allowed.detach()), allowed)
