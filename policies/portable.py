"""A policy as one self-contained tensor function, for export."""

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.scaling import Affine
from leadline.policies.policy import Policy


def _dtype_for(columns: Affine) -> torch.dtype:
    """float32, unless it would round some column by over a hundredth of its spread, or by over a whole unit."""
    varies = columns.scale > 0
    rounding = np.spacing(np.abs(columns.shift).astype(np.float32)) / 2
    too_coarse = (rounding > 0.01 * columns.scale) | ((rounding > 1) & (rounding > 1e-6 * columns.scale))
    return torch.float64 if (too_coarse & varies).any() else torch.float32


class Portable(nn.Module):
    """From observations to actions and whether each row lies outside the data, in the user's units.

    An exported graph cannot raise, so a row that `Policy.act` would refuse gets NaN for its action.
    """

    shift: Tensor
    gain: Tensor
    low: Tensor
    high: Tensor
    choices: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        schema, scale = policy.schema, policy.scaling.observations
        self.actor, self.support, self.discrete = policy.actor, policy.support, schema.discrete
        self.takes, self.gives = _dtype_for(scale), _dtype_for(policy.scaling.actions)
        constants = {"shift": scale.shift, "gain": scale.gain, "low": schema.low, "high": schema.high}
        for name, values in (constants | {"choices": schema.choices}).items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        exact = observations.double()
        scaled = self.actor(((exact - self.shift) * self.gain).float()[None])[0].double()
        if self.discrete:
            actions = scaled @ self.choices[:, None]
        else:
            actions = torch.minimum(self.low + (self.high - self.low) * (scaled + 1) / 2, self.high)
        actions = torch.where(observations.isfinite().all(-1, keepdim=True), actions.to(self.gives), torch.nan)
        return actions[:, 0] if self.discrete else actions, self.support(exact)
