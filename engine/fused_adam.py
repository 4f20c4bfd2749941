"""All of an update's writes in one Triton launch: weight decay, Adam, target averaging and the count of steps."""

from collections.abc import Sequence
from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as T

from leadline.engine import tiles
from leadline.engine.kernels import take_turn

ELEMENTS_IN_A_BLOCK = 1024


@triton.jit
def _kernel(
    weights: tl.tuple, gradients: tl.tuple, means: tl.tuple, squares: tl.tuple, rates: tl.tuple, shrinks: tl.tuple,
    followers: tl.tuple, paces: tl.tuple, epsilon: T, step: T, FIRST: tl.constexpr, SECOND: tl.constexpr,
    NUDGE: tl.constexpr, SIZES: tl.constexpr, STARTS: tl.constexpr, BLOCK: tl.constexpr, OVERLAP: tl.constexpr,
) -> None:  # fmt: skip
    """The grid is block, member. `SIZES` has each tensor's size in one member, and `STARTS` its first block."""
    take_turn(OVERLAP)
    block, member = tl.program_id(0), tl.program_id(1).to(tl.int64)
    for which in tl.static_range(len(weights)):
        if (block >= STARTS[which]) & (block < STARTS[which + 1]):
            within = (block - STARTS[which]) * BLOCK + tl.arange(0, BLOCK)
            at, inside = member * SIZES[which] + within, within < SIZES[which]
            weight, gradient = tl.load(weights[which] + at, inside), tl.load(gradients[which] + at, inside) + NUDGE
            mean = FIRST * tl.load(means[which] + at, inside) + (1 - FIRST) * gradient
            square = SECOND * tl.load(squares[which] + at, inside) + (1 - SECOND) * gradient * gradient
            if shrinks[which] is not None:
                weight *= 1 - tl.load(shrinks[which] + member)
            weight -= tl.load(rates[which] + member) * mean / (tl.sqrt(square) + tl.load(epsilon + member))
            if followers[which] is not None:
                behind = tl.load(followers[which] + at, inside)
                tl.store(followers[which] + at, behind + tl.load(paces[which] + member) * (weight - behind), inside)
            tl.store(weights[which] + at, weight, inside)
            tl.store(means[which] + at, mean, inside)
            tl.store(squares[which] + at, square, inside)
    if block == 0:
        tl.store(step + member, tl.load(step + member) + 1)


@torch.library.custom_op("leadline::adam", mutates_args=("weights", "means", "squares", "followers", "step"))
def adam(
    weights: list[Tensor], gradients: list[Tensor], means: list[Tensor], squares: list[Tensor], rates: list[Tensor],
    shrinks: Sequence[Tensor | None], followers: Sequence[Tensor | None], paces: Sequence[Tensor | None],
    epsilon: Tensor, step: Tensor, first: float, second: float, nudge: float,
) -> None:  # fmt: skip
    """Each list has an entry for each weight. All tensors are contiguous, and lead with the whole population."""
    sizes = tuple(weight.numel() // len(step) for weight in weights)
    starts = tuple(accumulate((triton.cdiv(size, ELEMENTS_IN_A_BLOCK) for size in sizes), initial=0))
    lists = weights, gradients, means, squares, rates, shrinks, followers, paces
    _kernel[starts[-1], len(step)](
        *map(tuple, lists),
        epsilon,
        step,
        first,
        second,
        nudge,
        sizes,
        starts,
        ELEMENTS_IN_A_BLOCK,
        **tiles.launching(step),
    )
