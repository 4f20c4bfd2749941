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
    """From features to actions and whether each row lies outside the data, in the user's units.

    An exported graph cannot raise, so a row that `Policy.act` would refuse gets NaN for its action.
    """

    inputs: tuple[str, ...] = ("observations",)
    outputs: tuple[str, ...] = ("actions", "outside_data")
    shift: Tensor
    gain: Tensor
    low: Tensor
    high: Tensor
    choices: Tensor
    padding: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.schema, scale = policy.schema, policy.scaling.observations
        self.actor, self.support, self.actuators = policy.actor, policy.support, policy.actuators
        self.takes, self.gives = _dtype_for(scale), _dtype_for(policy.scaling.actions)
        constants = {name: getattr(self.schema, name) for name in ("low", "high", "choices", "padding")}
        for name, values in (constants | {"shift": scale.shift, "gain": scale.gain}).items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float64))

    def examples(self) -> tuple[Tensor, ...]:
        return (torch.zeros(2, len(self.schema.features), dtype=self.takes),)

    def act(self, features: Tensor) -> Tensor:
        """From float64. A discrete action is still a column."""
        scaled = self.actor(((features - self.shift) * self.gain).float()[None]).double()
        if self.schema.discrete:
            actions = scaled @ self.choices[:, None]
        else:
            actions = torch.minimum(self.low + (self.high - self.low) * (scaled + 1) / 2, self.high)
            actions = self.actuators(actions, features[None])
        return torch.where(features.isfinite().all(-1, keepdim=True), actions[0].to(self.gives), torch.nan)

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        actions = self.act(features := given[0].double())
        return actions[:, 0] if self.schema.discrete else actions, self.support(features)


class PortableController(Portable):
    """A policy with a history, which it carries in a state that starts as zeros. It does what `Controller` does.

    The state is a 1 once it has begun, and then the rows that are behind the next reading.
    """

    inputs = ("observations", "applied", "state")
    outputs = ("actions", "hand_back", "next_state")

    def examples(self) -> tuple[Tensor, ...]:
        seen, features = len(self.schema.observations), len(self.schema.features)
        shapes = (seen, self.takes), (len(self.schema.actions), self.gives), (1 + features - seen, torch.float64)
        return tuple(torch.zeros(2, width, dtype=dtype) for width, dtype in shapes)

    def encoded(self, actions: Tensor) -> Tensor:
        return (actions.double() == self.choices).double() if self.schema.discrete else actions.double()

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        observations, applied, state = given
        now, seen, actions = observations.double(), observations.shape[1], len(self.padding)
        begun, past = state[:, :1] > 0, state[:, 1:]
        previous = torch.where(begun, past[:, seen : seen + actions], self.padding)
        previous = torch.where(applied.isfinite(), self.encoded(applied), previous)
        past = torch.cat([past[:, :seen], previous, past[:, seen + actions :]], 1)
        past = torch.where(begun, past, torch.cat([now, previous] * self.schema.history, 1))

        chosen = self.act(torch.cat([now, past], 1))
        following = torch.cat([torch.ones_like(now[:, :1]), now, self.encoded(chosen), past], 1)[:, : state.shape[1]]
        following = torch.where(now.isfinite().all(-1, keepdim=True), following, state)
        return chosen[:, 0] if self.schema.discrete else chosen, self.support.beyond_range(now), following
