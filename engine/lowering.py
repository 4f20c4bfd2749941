"""Quicker forms of a few operations, which stand in for them when a step is traced. Eager code never sees them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from leadline.engine.runtime import Runtime

aten = torch.ops.aten


def lowerings(runtime: Runtime) -> dict[Any, Callable[..., Any]]:
    """A form may return NotImplemented to leave a call as it is."""
    if runtime.cuda:
        return {aten.ones_like.default: _ones}
    forms: dict[Any, Callable[..., Any]] = {aten.native_layer_norm.default: _layer_norm, aten.bmm.default: _bmm}
    if runtime.precision == "bfloat16":
        forms |= {aten.silu.default: silu, aten.silu_backward.default: silu_backward}
    return forms


def _ones(like: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """A backward pass starts from ones like its loss. Made from nothing, they spare it waiting for the loss's mean."""
    return NotImplemented if like.ndim else torch.ones((), dtype=dtype or like.dtype, device=like.device)


def _layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, epsilon: float) -> Any:
    """Two plain passes over a row that is in cache beat the compiler's one-pass Welford reduction."""
    if len(shape) > 1 or weight is not None or bias is not None:
        return NotImplemented
    mean = x.mean(-1, keepdim=True)
    gain = torch.rsqrt((x - mean).square().mean(-1, keepdim=True) + epsilon)
    mean, gain = torch.stack([mean, gain])  # Stacked, they are stored once per row and not recomputed for each element.
    return (x - mean) * gain, mean, gain


def _bmm(left: Tensor, right: Tensor) -> Any:
    """Given a batch of one, PyTorch copies a transposed operand before calling oneDNN. Given matrices, it does not."""
    return torch.mm(left[0], right[0])[None] if len(left) == 1 else NotImplemented


def _gate(size: Tensor) -> Tensor:
    """sigmoid(-size) for size >= 0, with exp(size) as the 8th power of a short series. Overflow gives the right 0."""
    root = 1 + size * (1 / 8 + size * (1 / 128 + size * (1 / 3072 + size * (1 / 90000))))
    return 1 / (1 + root.square().square().square())


def silu(x: Tensor) -> Tensor:
    """Within 1e-4 of the exact function, which is finer than bfloat16, at half the cost."""
    size = x.abs()
    return 0.5 * (x + size) - size * _gate(size)


def silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    size = x.abs()
    gate = _gate(size)
    slope_below_zero = gate * (1 - size * (1 - gate))
    return gradient * torch.where(x < 0, slope_below_zero, 1 - slope_below_zero)
