"""Muon's step (Jordan et al. 2024): the gradient's directions, all with about the same size.

A small network then learns in a few hundred updates what takes Adam thousands.
"""

import torch
from torch import Tensor

# An odd quintic that is steep at 0. Repeated, it takes every singular value from 0.002 to 1 to between 0.6 and 1.2.
LINEAR, CUBIC, QUINTIC, ROUNDS = 3.4445, -4.775, 2.0315, 5


def orthogonalised(matrices: Tensor, products: torch.dtype = torch.float32) -> Tensor:
    """By Newton-Schulz iteration, on the last two axes."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT, products).mT
    sizes = matrices.square().sum((-2, -1), keepdim=True).sqrt()
    x = (matrices / (sizes + 1e-12)).flatten(0, -3).to(products)
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC), x, beta=LINEAR)
    return x.float().view(matrices.shape)
