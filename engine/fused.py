"""The MLP's Triton kernels as PyTorch operators, which autograd, tracing and compilation treat like any other.

An operator cannot return None, so a tensor that is not wanted is an empty one.
"""

from itertools import accumulate
from typing import Any

import torch
import triton
from torch import Tensor

from leadline.engine import kernels, tiles
from leadline.engine.options import Products

# Three TF32 products give float32's accuracy, and still run on tensor cores.
_DOTS = {"float32": "tf32x3", "tf32": "tf32", "bfloat16": "bfloat16"}
_EDGE = 64


def run_mlp(
    x: Tensor, layers: list[tuple[Tensor, Tensor]], activation: str, normalise: bool, products: Products, exact: bool
) -> Tensor:
    """As `StackedMLP.forward`."""
    weights, biases = map(list, zip(*layers, strict=True))
    x = x if x.stride(-1) == 1 else x.contiguous()
    keep = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *weights, *biases))
    last: Products = "float32" if exact and products == "bfloat16" else products
    out: Tensor = mlp(x, weights, biases, activation, normalise, _DOTS[products], _DOTS[last], keep)[0]
    return out


def _sizes(weights: list[Tensor], batch: int) -> tiles.Options:
    (inputs, width), outputs = weights[0].shape[2:], weights[-1].shape[3]
    sizes = {"BATCH": batch, "IN": inputs, "WIDTH": width, "OUT": outputs, "LAST": len(weights) - 1}
    edges = {"IN_TILE": tiles.covering(inputs, _EDGE // 2), "OUT_TILE": tiles.covering(outputs, _EDGE)}
    return sizes | edges | tiles.launching(weights[0])


def _broadcast(x: Tensor, weights: list[Tensor]) -> tiles.Options:
    members, copies = weights[0].shape[:2]
    return {"COPIES": copies, "STRIDES": x.expand(members, copies, -1, -1).stride()[:3]}


def _packed(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    return tuple(tensor.contiguous() for tensor in tensors)


def _wanted(tensor: Tensor) -> Tensor | None:
    return tensor if tensor.numel() else None


def _forward_outputs(
    x: Tensor, weights: list[Tensor], _: Any, activation: str, normalise: bool, dot: str, last_dot: str, keep: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, width, layers = (*weights[0].shape[:2], x.shape[2]), weights[0].shape[3], len(weights) - 1
    stored = torch.bfloat16 if dot == "bfloat16" else torch.float32
    needs_raw = keep and (normalise or activation != "relu")  # A plain ReLU's slope can be read from its output.
    return (
        x.new_empty(*rows, weights[-1].shape[3]),
        x.new_empty(layers if keep else layers - 1, *rows, width, dtype=stored),
        x.new_empty(layers if needs_raw else 0, *rows, width, dtype=stored),
        x.new_empty(layers if keep and normalise else 0, *rows),
    )


@torch.library.custom_op("leadline::mlp", mutates_args=())
def mlp(
    x: Tensor, weights: list[Tensor], biases: list[Tensor], activation: str, normalise: bool, dot: str, last_dot: str,
    keep: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:  # fmt: skip
    """The output and, with `keep`, what the backward pass needs."""
    out, hidden, raw, gains = _forward_outputs(x, weights, biases, activation, normalise, dot, last_dot, keep)
    networks, batch = out.shape[0] * out.shape[1], out.shape[2]
    cut = tiles.by_rows(networks * batch, last_dot if out.shape[3] > 1 else dot, x.device)
    kernels.forward[triton.cdiv(batch, cut["ROWS"]), networks](
        *(x, _packed(weights), _packed(biases), _wanted(hidden), _wanted(raw), _wanted(gains), out),
        **_sizes(weights, batch) | _broadcast(x, weights) | cut,
        ACTIVATION=activation,
        NORMALISE=normalise,
        KEEP=keep,
        DOT=dot,
        LAST_DOT=last_dot,
        WIDTH_TILE=tiles.covering(hidden.shape[-1]),
    )
    return out, hidden, raw, gains


def _backward_outputs(
    d_out: Tensor, weights: list[Tensor], raw: Tensor, gains: Tensor, activation: str, dot: str, to_input: bool
) -> tuple[Tensor, Tensor]:
    return d_out.new_empty(*d_out.shape[:3], weights[0].shape[2] if to_input else 0), raw.new_empty(raw.shape)


@torch.library.custom_op("leadline::mlp_backward", mutates_args=())
def mlp_backward(
    d_out: Tensor, weights: list[Tensor], raw: Tensor, gains: Tensor, activation: str, dot: str, to_input: bool
) -> tuple[Tensor, Tensor]:
    d_x, deltas = _backward_outputs(d_out, weights, raw, gains, activation, dot, to_input)
    networks, batch = d_out.shape[0] * d_out.shape[1], d_out.shape[2]
    cut = tiles.by_rows(networks * batch, dot, d_out.device)
    kernels.backward[triton.cdiv(batch, cut["ROWS"]), networks](
        *(d_out.contiguous(), _packed(weights), raw, _wanted(gains), deltas, _wanted(d_x)),
        **_sizes(weights, batch) | cut,
        ACTIVATION=activation,
        DOT=dot,
        WIDTH_TILE=tiles.covering(raw.shape[-1]),
    )
    return d_x, deltas


def _gradient_outputs(x: Tensor, weights: list[Tensor], *_: Any) -> list[Tensor]:
    return [*(x.new_empty(w.shape) for w in weights), *(x.new_empty(*w.shape[:2], 1, w.shape[3]) for w in weights)]


@torch.library.custom_op("leadline::mlp_gradients", mutates_args=())
def mlp_gradients(
    x: Tensor, weights: list[Tensor], hidden: Tensor, deltas: Tensor, d_out: Tensor, dot: str
) -> list[Tensor]:
    """The gradients of the weights, then of the biases. Tracing drops this launch where a loss does not need them."""
    gradients, layers = _gradient_outputs(x, weights), len(weights)
    networks, batch = d_out.shape[0] * d_out.shape[1], d_out.shape[2]
    sizes, cut = _sizes(weights, batch), tiles.by_weights(networks)
    sides = [sizes["IN_TILE"], *[cut["TILE"]] * (layers - 1), sizes["OUT_TILE"]]
    counts = [
        (triton.cdiv(weight.shape[2], down) + 1) * triton.cdiv(weight.shape[3], across)
        for weight, down, across in zip(weights, sides, sides[1:], strict=False)
    ]
    kernels.weight_gradients[sum(counts), networks](
        *(x, hidden, deltas, d_out.contiguous(), tuple(gradients[:layers]), tuple(gradients[layers:])),
        **sizes | _broadcast(x, weights) | cut,
        DOT=dot,
        STARTS=tuple(accumulate(counts, initial=0)),
    )
    return gradients


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, weights, _, ctx.activation, _, ctx.dot, _, _ = inputs
    _, hidden, raw, gains = output
    ctx.to_input = x.requires_grad
    ctx.save_for_backward(x, hidden, raw if raw.numel() else hidden, gains, *weights)
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_out: Tensor, *_: Any) -> tuple[Any, ...]:
    (x, hidden, raw, gains, *weights), d_out = ctx.saved_tensors, d_out.contiguous()
    d_x, deltas = mlp_backward(d_out, weights, raw, gains, ctx.activation, ctx.dot, ctx.to_input)
    gradients = mlp_gradients(x, weights, hidden, deltas, d_out, ctx.dot)
    d_x = d_x.sum_to_size(x.shape) if ctx.to_input else None
    return d_x, gradients[: len(weights)], gradients[len(weights) :], *[None] * 5


mlp.register_fake(_forward_outputs)
mlp_backward.register_fake(_backward_outputs)
mlp_gradients.register_fake(_gradient_outputs)
mlp.register_autograd(_differentiate, setup_context=_remember)
