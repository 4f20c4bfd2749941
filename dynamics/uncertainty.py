"""Ways to read uncertainty from an ensemble's prediction. Each gives one number per row: (population, batch)."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from leadline.dynamics.gaussian.network import Prediction

Measure = Literal["total", "epistemic", "aleatoric", "disagreement", "max-std", "max-covariance"]


def max_std(prediction: Prediction) -> Tensor:
    """MOPO's penalty as its code has it: the largest norm of a member's standard deviations."""
    return prediction.std.square().sum(-1).amax(1).sqrt()


def max_covariance(prediction: Prediction) -> Tensor:
    """MOPO's penalty as its formula is often written: the largest Frobenius norm of a member's covariance."""
    return prediction.std.pow(4).sum(-1).amax(1).sqrt()


def disagreement(prediction: Prediction) -> Tensor:
    """MOReL's detector: the largest distance between two members' means."""
    gaps = prediction.mean[:, :, None] - prediction.mean[:, None]
    return gaps.square().sum(-1).amax((1, 2)).sqrt()


def epistemic(prediction: Prediction) -> Tensor:
    """The spread of the members' means: what more data would remove."""
    return (prediction.mean - prediction.mean.mean(1, keepdim=True)).square().mean((1, 3)).sqrt()


def aleatoric(prediction: Prediction) -> Tensor:
    """The noise that the members expect."""
    return prediction.std.square().mean((1, 3)).sqrt()


def total(prediction: Prediction) -> Tensor:
    """The spread of the members' mixture."""
    return torch.sqrt(epistemic(prediction).square() + aleatoric(prediction).square())


MEASURES: dict[Measure, Callable[[Prediction], Tensor]] = {
    "total": total,
    "epistemic": epistemic,
    "aleatoric": aleatoric,
    "disagreement": disagreement,
    "max-std": max_std,
    "max-covariance": max_covariance,
}
