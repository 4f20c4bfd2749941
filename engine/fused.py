"""The Triton kernels as PyTorch operators, which autograd, tracing and compilation treat like any other."""

from typing import Any

import torch
import triton
from torch import Tensor

from leadline.engine import kernels

SLICE, TILE = 32, 64


def _constants(weights: list[Tensor], activation: str, half: bool) -> dict[str, Any]:
    (inputs, width), outputs = weights[0].shape[2:], weights[-1].shape[3]
    sizes = {"IN": inputs, "WIDTH": width, "OUT": outputs, "LAST": len(weights) - 1}
    return sizes | {"ACTIVATION": activation, "HALF": half, "SLICE": SLICE}


def row_tiles(networks: int, batch: int, width: int, edge: int) -> dict[str, int]:
    """Small row blocks spread a few networks over the chip. Large ones read each weight fewer times."""
    rows = 16 if networks * batch <= 4096 else 64
    width_tile, edge_tile = (max(16, triton.next_power_of_2(size)) for size in (width, edge))
    return {"ROWS": rows, "WIDTH_TILE": width_tile, "EDGE_TILE": edge_tile, "num_warps": 8, "num_stages": 3}


def _packed(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.contiguous() for tensor in tensors)


def _forward_outputs(x: Tensor, weights: list[Tensor], *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    rows = *weights[0].shape[:2], x.shape[2]
    hidden = x.new_empty(len(weights) - 1, *rows, weights[0].shape[3])
    return x.new_empty(*rows, weights[-1].shape[3]), hidden, x.new_empty(hidden.shape[:-1])


@torch.library.custom_op("leadline::mlp", mutates_args=())
def mlp(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], activation: str, normalise: bool, half: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and what the backward pass needs. `x` has the weights' population, and their ensemble or 1."""
    out, hidden, gains = _forward_outputs(x, weights)
    networks, batch = out.shape[0] * out.shape[1], out.shape[2]
    tiles = row_tiles(networks, batch, hidden.shape[-1], out.shape[-1])
    kernels.forward[networks, triton.cdiv(batch, tiles["ROWS"])](
        *(x.contiguous(), _packed(weights), _packed(biases), hidden, gains, out, batch, out.shape[1] // x.shape[1]),
        **_constants(weights, activation, half),
        **tiles,
        NORMALISE=normalise,
    )
    return out, hidden, gains


def _backward_outputs(d_out: Tensor, weights: list[Tensor], hidden: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return d_out.new_empty(*d_out.shape[:3], weights[0].shape[2]), d_out.new_empty(hidden.shape)


@torch.library.custom_op("leadline::mlp_backward", mutates_args=())
def mlp_backward(
    d_out: Tensor, weights: list[Tensor], hidden: Tensor, gains: Tensor, activation: str, normalise: bool, half: bool
) -> tuple[Tensor, Tensor]:
    d_x, deltas = _backward_outputs(d_out, weights, hidden)
    networks, batch = d_x.shape[0] * d_x.shape[1], d_x.shape[2]
    tiles = row_tiles(networks, batch, hidden.shape[-1], d_x.shape[-1])
    kernels.backward[networks, triton.cdiv(batch, tiles["ROWS"])](
        *(d_out.contiguous(), _packed(weights), hidden, gains, deltas, d_x, batch),
        **_constants(weights, activation, half),
        **tiles,
        NORMALISE=normalise,
    )
    return d_x, deltas


def _gradient_outputs(x: Tensor, weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [*(x.new_empty(w.shape) for w in weights), *(x.new_empty(*w.shape[:2], 1, w.shape[3]) for w in weights)]


@torch.library.custom_op("leadline::mlp_gradients", mutates_args=())
def mlp_gradients(
    x: Tensor, weights: list[Tensor], hidden: Tensor, deltas: Tensor, d_out: Tensor, activation: str, half: bool
) -> list[Tensor]:
    """The gradients of the weights, then of the biases. Tracing drops this launch where a loss does not need them."""
    gradients, layers = _gradient_outputs(x, weights), len(weights)
    members, copies, batch, _ = d_out.shape
    tiles = max(triton.cdiv(w.shape[2], TILE) * triton.cdiv(w.shape[3], TILE) for w in weights)
    kernels.weight_gradients[members * copies, tiles, layers](
        *(x.contiguous(), hidden, deltas, d_out.contiguous(), tuple(gradients[:layers]), tuple(gradients[layers:])),
        *(batch, copies // x.shape[1]),
        **_constants(weights, activation, half),
        TILE=TILE,
    )
    return gradients


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, weights, _, *ctx.options = inputs
    ctx.save_for_backward(x, *output[1:], *weights)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_out: Tensor, *_: Any) -> tuple[Any, ...]:
    (x, hidden, gains, *weights), (activation, normalise, half) = ctx.saved_tensors, ctx.options
    d_x, deltas = mlp_backward(d_out, weights, hidden, gains, activation, normalise, half)
    gradients = mlp_gradients(x, weights, hidden, deltas, d_out, activation, half)
    return d_x.sum_to_size(x.shape), gradients[: len(weights)], gradients[len(weights) :], None, None, None


mlp.register_fake(_forward_outputs)
mlp_backward.register_fake(_backward_outputs)
mlp_gradients.register_fake(_gradient_outputs)
mlp.register_autograd(_differentiate, setup_context=_remember)
