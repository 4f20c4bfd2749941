"""Ways to read uncertainty from an ensemble's prediction. Each gives one number per row: (population, batch)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leadline.errors import InputError
from leadline.parts import missing, name_of


@dataclass(frozen=True)
class Prediction:
    """Each member's Gaussian over the outcomes. Axes are population, ensemble, batch, outcome."""

    mean: Tensor
    std: Tensor
    ending: Tensor | None = None
    """The logit of the episode ending, with no outcome axis."""

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        """Along the batch."""
        columns = zip(*((part.mean, part.std, part.ending) for part in parts), strict=True)
        return cls(*(torch.cat(values, 2) for values in columns if values[0] is not None))

    def scaled(self, units: Tensor) -> "Prediction":
        return Prediction(self.mean * units, self.std * units, self.ending)

    def mixture(self) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the members together."""
        return self.mean.mean(1), torch.sqrt(self.std.square().mean(1) + self.mean.var(1, correction=0))


Measure = Callable[[Prediction], Tensor]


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


MEASURES: dict[str, Measure] = {
    "total": total,
    "epistemic": epistemic,
    "aleatoric": aleatoric,
    "disagreement": disagreement,
    "max-std": max_std,
    "max-covariance": max_covariance,
}


def measure_of(measure: str | Measure) -> Measure:
    if not isinstance(measure, str):
        return measure
    if measure not in MEASURES:
        raise missing("uncertainty measure", measure)
    return MEASURES[measure]


def check_measure(measure: str | Measure) -> None:
    """Refuse one of the user's own that could not be stored or used."""
    if isinstance(measure, str):
        return
    if not callable(measure) or MEASURES.get(name := name_of(measure), measure) != measure:
        raise InputError(f"A measure is a function of a Prediction with a name of its own, which {measure!r} is not.")
    values = torch.linspace(1, 2, 2 * 3 * 5 * 70).view(2, 3, 5, 70)
    if getattr(measure(Prediction(values, values, values[..., 0])), "shape", None) != (2, 5):
        raise InputError(f"{name} must give one number for each row: a tensor shaped (population, batch).")
