"""A policy as one self-contained tensor function, for export."""

import torch
from torch import Tensor, nn

from leadline.policies.policy import Policy


class Portable(nn.Module):
    """From float32 observations to float32 actions and whether each row lies outside the data, in the user's units.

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
        actions = torch.where(observations.isfinite().all(-1, keepdim=True), actions.float(), torch.nan)
        return actions[:, 0] if self.discrete else actions, self.support(exact)
