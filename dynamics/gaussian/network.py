"""The Gaussian network: from a state and an action to a distribution over what follows."""

from functools import partial

import torch
from torch import Tensor, nn

from leadline.data.schema import Schema
from leadline.engine.layers import StackedMLP
from leadline.engine.stacked import Stacked
from leadline.errors import InputError

# A plain module of the user's own, which is built from how many inputs and outputs it has.
Body = type[nn.Module]


def misfit(squared_error: Tensor, variance: Tensor) -> Tensor:
    """Twice a Gaussian's negative log-likelihood, less its constant."""
    return squared_error / variance + variance.log()


class GaussianNetwork(nn.Module):
    """`copies` networks that each give a mean and a variance per outcome, and the logit of the episode ending.

    The context is forecast from its own past by a second, small network, so that no action can reach it.
    """

    context: Tensor
    is_context: Tensor

    def __init__(
        self, schema: Schema, width: int, depth: int, copies: int = 1, body: Body | None = None, residual: bool = False
    ) -> None:
        super().__init__()
        self.outcomes = len(schema.observations) + 1
        inputs = len(schema.features) + len(schema.encoded_actions)
        self.body: nn.Module
        if body is None:
            self.body = StackedMLP(
                [inputs, *[width] * depth, 2 * self.outcomes + 1], copies, "silu", exact_output=False, residual=residual
            )
        else:
            self.body = Stacked(partial(body, inputs, 2 * self.outcomes + 1), copies)
        self.highest = nn.Parameter(torch.full((1, copies, 1, self.outcomes), 0.5))
        self.lowest = nn.Parameter(torch.full((1, copies, 1, self.outcomes), -10.0))
        self.forecaster = None
        if schema.context:
            sizes = [len(schema.context_features), 64, 64, 2 * self.outcomes + 1]
            self.forecaster = StackedMLP(sizes, copies, "silu", exact_output=False)
            is_context = [name in schema.context for name in schema.observations] + [False]
            self.register_buffer("context", torch.tensor([schema.context_features]), persistent=False)
            self.register_buffer("is_context", torch.tensor([[[[*is_context * 2, False]]]]), persistent=False)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.body(inputs)
        if self.forecaster is not None:
            outputs = torch.where(self.is_context, self.forecaster(inputs.index_select(-1, self.context[0])), outputs)
        mean, unbounded, ending = outputs.split([self.outcomes, self.outcomes, 1], -1)
        # PETS bounds the log-variance with two softpluses. This is the exponential of that, and much cheaper.
        variance = self.lowest.exp() + self.highest.exp() * torch.sigmoid(unbounded - self.highest)
        return mean, variance, ending.squeeze(-1)


def check_body(body: Body, schema: Schema) -> None:
    """Refuse a module that cannot be built or run as a member."""
    inputs, outputs = len(schema.features) + len(schema.encoded_actions), 2 * len(schema.observations) + 3
    rule = f"{body.__name__}({inputs}, {outputs}) must build a module that maps (batch, {inputs}) to (batch, {outputs})"
    try:
        with torch.random.fork_rng(devices=[]):
            shape = Stacked(partial(body, inputs, outputs))(torch.zeros(1, 1, 5, inputs)).shape
    except (TypeError, RuntimeError, IndexError, AttributeError) as error:
        raise InputError(f"{rule}, with weights and no random draws ({error}).") from error
    if shape[2:] != (5, outputs):
        raise InputError(f"{rule}, but 5 rows gave the shape {tuple(shape[2:])}.")
