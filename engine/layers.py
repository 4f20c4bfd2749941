"""The stacked MLP, which carries nearly all of the arithmetic of every method."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.engine.options import Products

WIDEST_FUSED = 256
Activation = Literal["relu", "silu"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "silu": functional.silu}


class StackedMLP(nn.Module):
    """Many MLPs of one shape, run as one. Axes are population, ensemble, batch, feature.

    It is built as a population of one; `population.stack` joins members. `copies` is the size of the ensemble axis,
    over which an input is broadcast. With `normalise`, a LayerNorm without gain or shift precedes each activation.
    With `residual`, each hidden layer after the first adds to its input.

    Products run in the dtype `products`, which the engine sets. Weights, biases, normalisation and activations are
    float32, and so is the last product unless `exact_output` is off: bfloat16 cannot tell a value of 500 from 501.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        copies: int = 1,
        activation: Activation = "relu",
        normalise: bool = False,
        exact_output: bool = True,
        residual: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.normalise, self.exact_output = activation, normalise, exact_output
        self.residual, self.products = residual, torch.float32
        self.kernels: Products | None = None
        """The precision at which the Triton kernels stand in for plain products, if they do."""
        self.fusable = len(set(sizes[1:-1])) == 1 and sizes[1] <= WIDEST_FUSED and not residual
        """Whether the Triton kernels can run it. They have no second derivative: clear this if one is needed."""
        self.depth = len(sizes) - 1
        for layer, (inputs, outputs) in enumerate(pairwise(sizes)):
            for name, rows in (("weight", inputs), ("bias", 1)):
                values = torch.empty(1, copies, rows, outputs).uniform_(-(inputs**-0.5), inputs**-0.5)
                self.register_parameter(f"{name}{layer}", nn.Parameter(values))

    def layers(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight and bias."""
        return [(getattr(self, f"weight{layer}"), getattr(self, f"bias{layer}")) for layer in range(self.depth)]

    def forward(self, x: Tensor) -> Tensor:
        if self.kernels and self.fusable and self._broadcasts(x):
            from leadline.engine.fused import run_mlp

            return run_mlp(x, self.layers(), self.activation, self.normalise, self.kernels, self.exact_output)
        *hidden, (last_weight, last_bias) = self.layers()
        for layer, (weight, bias) in enumerate(hidden):
            y = _product(x, weight, self.products) + bias
            if self.normalise:
                y = functional.layer_norm(y, y.shape[-1:])
            y = ACTIVATIONS[self.activation](y)
            x = x + y if self.residual and layer else y
        if last_weight.shape[-1] == 1:  # As a sum, a single output fuses with the layer before it.
            return (x * last_weight.mT).sum(-1, keepdim=True) + last_bias
        return _product(x, last_weight, torch.float32 if self.exact_output else self.products) + last_bias

    def _broadcasts(self, x: Tensor) -> bool:
        """The kernels spread an input over the networks, but not a network over several inputs."""
        networks = self.layers()[0][0].shape[:2]
        return x.ndim == 4 and all(given in (1, own) for given, own in zip(x.shape, networks, strict=False))


def _product(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    return x @ weight if dtype == x.dtype else (x.to(dtype) @ weight.to(dtype)).float()


def networks_in(module: nn.Module) -> list[StackedMLP]:
    return [part for part in module.modules() if isinstance(part, StackedMLP)]


def set_products(module: nn.Module, dtype: torch.dtype, kernels: Products | None = None) -> None:
    """Choose how every stacked MLP within `module` does its arithmetic."""
    for network in networks_in(module):
        network.products, network.kernels = dtype, kernels
