"""How an ensemble member learns: Gaussian maximum likelihood (Chua et al. 2018, arXiv 1805.12114).

By default it is weighted as in beta-NLL (Seitzer et al. 2022, arXiv 2203.09168).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.data.scaling import Affine
from leadline.data.schema import Schema
from leadline.dynamics.gaussian.network import Body, GaussianNetwork, misfit
from leadline.dynamics.model import Convert
from leadline.engine.config import Config, Depth, Fraction, Range, Size, Weight
from leadline.engine.layers import StackedMLP
from leadline.engine.learner import Learner, Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.errors import InputError

SHORTEST_MEMORY = 500  # In updates.


@dataclass(frozen=True)
class EnsembleConfig(Config):
    steps: Size | None = None
    """The most updates per member. By default 10 passes, but 3,000 to 7,500; twice that if not residual."""
    members: Annotated[int, Range(2)] = 5
    """Networks in the ensemble."""
    elites: Annotated[int, Range(2)] = 5
    """How many of them, those with the lowest held-out error, drive rollouts."""
    width: Size = 128
    """Units in each hidden layer."""
    depth: Depth = 4
    """Hidden layers."""
    residual: bool = True
    """Let each hidden layer after the first add to its input, which learns twice as fast."""
    batch_size: Size = 256
    """Rows per member and update."""
    rate: Weight = 2e-2
    """The learning rate."""
    anneal: Fraction = 1.0
    """The last part of the run, over which the learning rate falls to zero."""
    weight_decay: Weight = 0.0
    """The L2 penalty on the last layer's weights; earlier layers have a quarter to three quarters of it."""
    memory: Weight = 24.0
    """Passes over the data in which unused weights fade to a third, so small logs get smoother fits. 0: never."""
    beta: Fraction = 0.5
    """Each outcome's loss is weighted by its variance to this power, or the hardest rows would be given up on."""
    standardise: bool = True
    """Predict each outcome in units of its own spread."""
    bootstrap: bool = False
    """Give each member its own resample of the rows."""
    check_each_pass: bool = False
    """Check the held-out error after each pass over the data, instead of 20 times in the run."""
    check_squared: bool = False
    """Judge members by their mean squared error, which a few wild rows can rule, instead of each row's root of it."""
    patience: Size = 10
    """A member stops after this many checks without a gain."""
    least_gain: Fraction = 0.0
    """The share by which held-out error must fall to count as a gain."""
    figures: bool = True
    """Draw the held-out diagnostics, for TensorBoard and `leadline report`."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        "steps": 2_000_000, "rate": 1e-3, "anneal": 0, "weight_decay": 1e-4, "standardise": False, "bootstrap": True,
        "check_each_pass": True, "check_squared": True, "patience": 5, "least_gain": 0.01, "memory": 0, "beta": 0,
        "width": 200, "members": 7, "residual": False,
    }  # fmt: skip

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.elites > self.members:
            raise InputError(f"There cannot be {self.elites} elites among {self.members} members. Lower --elites.")


@dataclass(frozen=True)
class OwnBodyConfig(EnsembleConfig):
    """A user's module may have no residual layers, so it learns more slowly and for longer."""

    residual: bool = False
    """Has no effect on a module of your own."""
    rate: Weight = 1e-2
    """The learning rate."""


class GaussianMember(Learner[EnsembleConfig]):
    """The engine trains the members as a population, which lets each stop on its own.

    `outcomes` is the scale of the batches' outcomes, and `outputs` the scale on which to predict them.
    """

    fading: Tensor

    def __init__(
        self, config: EnsembleConfig, schema: Schema, outcomes: Affine, outputs: Affine, rows: int, body: Body | None
    ) -> None:
        super().__init__(config, Space.of(schema))
        lasting = max(SHORTEST_MEMORY, config.memory * rows / config.batch_size)
        self.register_buffer("fading", torch.full((1, 1), 1 / lasting), persistent=False)
        self.network = GaussianNetwork(schema, config.width, config.depth, body=body, residual=config.residual)
        self.to_outputs = Convert(outcomes, outputs)
        for weight, bias in self.network.body.layers() if isinstance(self.network.body, StackedMLP) else ():
            deviation = 1 / (2 * math.sqrt(weight.shape[-2]))
            nn.init.trunc_normal_(weight, std=deviation, a=-2 * deviation, b=2 * deviation)
            nn.init.zeros_(bias)

    def errors(self, batch: Transitions, beta: float = 0) -> tuple[Tensor, Tensor, Tensor]:
        """Per row: the squared error, twice the negative log-likelihood less its constant, and the ending's loss."""
        inputs = torch.cat([batch.observations, batch.actions], -1).unsqueeze(1)
        mean, variance, ending = (output.squeeze(1) for output in self.network(inputs))
        change = (batch.next_observations - batch.observations)[..., : self.network.outcomes - 1]
        squared = (mean - self.to_outputs(torch.cat([change, batch.rewards[..., None]], -1))).square()
        # A row whose next state is unknown still teaches its reward and its ending. A constant teaches nothing.
        known = torch.cat([batch.next_known[..., None].expand_as(change), batch.real[..., None]], -1)
        counts = known * (self.to_outputs.gain > 0)
        weights = counts * variance.detach() ** beta if beta else counts
        return (
            (counts * squared).mean(-1),
            (weights * misfit(squared, variance)).mean(-1),
            functional.binary_cross_entropy_with_logits(ending, batch.terminals, reduction="none"),
        )

    def update(self, batch: Transitions, noise: Noise) -> Update:
        network, settings = self.network, self.settings
        squared, unlikelihood, ending = self.errors(batch, self.config.beta)
        # The likelihood's weights are about 0.1 at a beta of a half, and the other terms keep their proportion to it.
        loss = unlikelihood + 0.01**self.config.beta * (ending + 0.01 * (network.highest - network.lowest).sum((1, 3)))
        if self.config.weight_decay:
            matrices = [weight for name, weight in network.body.named_parameters() if "bias" not in name]
            *hidden, last = (weight.square().flatten(2).sum(2) for weight in matrices)
            size = last + sum(min(layer + 1, 3) / 4 * squares for layer, squares in enumerate(hidden))
            loss = loss + settings.weight_decay * size / 2
        rate = self.annealed(settings.rate, settings.anneal)
        shrink = self.annealed(self.fading, settings.anneal) if self.config.memory else None
        return Update({"member": Loss(network, loss, rate, shrink)}, metrics={"training/error": squared})
