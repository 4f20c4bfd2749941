"""The equations that methods share, or that set one apart. Inputs lead with the population axis."""

import torch
from torch import Tensor


def td_error(q: Tensor, target: Tensor) -> Tensor:
    """Each critic's squared error: `q` is (population, ensemble, batch) and `target` (population, batch)."""
    return (q - target[:, None]).square()


def real_mean(values: Tensor, real: Tensor) -> Tensor:
    """The mean over a batch's logged rows, kept as an axis of one; 0 if there are none."""
    return (values * real).sum(1, keepdim=True) / real.sum(1, keepdim=True).clamp(min=1)


def size_of(values: Tensor) -> Tensor:
    """The batch's mean absolute value, held constant. A term that is weighted by it keeps up with Q as Q grows."""
    return values.detach().abs().mean(1, keepdim=True)


def expectile_loss(gap: Tensor, expectile: Tensor) -> Tensor:
    """IQL: a squared error that weighs a positive gap by `expectile`, and a negative one by the rest."""
    return torch.where(gap > 0, expectile, 1 - expectile) * gap.square()


def advantage_weights(advantages: Tensor, temperature: Tensor) -> Tensor:
    """AWAC and IQL: exp(A / temperature), at most 100."""
    return torch.exp(advantages.detach() / temperature).clamp(max=100)


def conservative_gap(sampled_q: Tensor, log_densities: Tensor | float, logged_q: Tensor, temperature: Tensor) -> Tensor:
    """CQL: a soft maximum of Q over actions, less Q at the logged action. The last axis of `sampled_q` is actions.

    Subtracting the density with which each action was drawn makes the sum an estimate of the integral.
    """
    temperature = temperature[..., None]
    return temperature * torch.logsumexp(sampled_q / temperature[..., None] - log_densities, -1) - logged_q


def mmd(first: Tensor, second: Tensor, bandwidth: Tensor) -> Tensor:
    """BEAR: the maximum mean discrepancy, by a Laplacian kernel, of sets of (population, batch, sample, feature)."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        distances = (x[:, :, :, None] - y[:, :, None]).abs().sum(-1)
        return torch.exp(-distances / (2 * bandwidth[..., None, None])).mean((2, 3))

    return torch.sqrt((kernel(first, first) + kernel(second, second) - 2 * kernel(first, second)).clamp(min=0) + 1e-6)


def gaussian_kl(mean: Tensor, log_std: Tensor, other_mean: Tensor, other_log_std: Tensor) -> Tensor:
    """The divergence of the first diagonal Gaussian from the other, for each feature."""
    ratio = torch.exp(2 * (log_std - other_log_std)) + ((mean - other_mean) / other_log_std.exp()).square()
    return other_log_std - log_std + (ratio - 1) / 2


def soft_minimum(q: Tensor, share: Tensor) -> Tensor:
    """BCQ: `share` of the lowest critic and the rest of the highest, from (population, ensemble, batch, sample)."""
    return share[..., None] * q.amin(1) + (1 - share[..., None]) * q.amax(1)


def gradient_agreement(gradients: Tensor) -> Tensor:
    """EDAC: the cosines between different critics' action gradients, summed over pairs, over N - 1."""
    directions = gradients / torch.sqrt(gradients.square().sum(-1, keepdim=True) + 1e-20)
    all_pairs, own = directions.sum(1).square().sum(-1), directions.square().sum((1, 3))
    return (all_pairs - own) / (gradients.shape[1] - 1)


def mixture(q: Tensor, draws: Tensor) -> Tensor:
    """REM: the heads of (population, head, batch, action) mixed into one, by `draws` scaled to sum to 1."""
    weights = draws / draws.sum(1, keepdim=True)
    return (weights[..., None, None] * q).sum(1, keepdim=True)
