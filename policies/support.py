"""Where the data was, so that a controller can tell when it is out of its depth."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.episodes import evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array

# Both bounds reach this share further than the data did.
MARGIN = 0.05
MOST_ROWS, MOST_DIRECTIONS = 100_000, 256


class Support(nn.Module):
    """A box around the logged observations, and an ellipsoid that also catches unseen combinations within the box.

    It works in the user's units, in float64, and holds no logged row.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    whitening: Tensor
    """Maps the ellipsoid to the unit ball."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @classmethod
    def of(cls, observations: Array) -> Self:
        low, high = observations.min(0).astype(float), observations.max(0).astype(float)
        slack = MARGIN * (high - low) + np.spacing(np.maximum(-low, high).astype(np.float32))
        rows = evenly(observations, min(MOST_ROWS, 100 * MOST_ROWS // len(low)))
        scale = Affine.of(rows)
        sample = scale.apply(evenly(rows, 2000))
        _, sizes, directions = (part[:MOST_DIRECTIONS] for part in np.linalg.svd(sample, full_matrices=False))
        whitening = scale.gain[:, None] * directions.T / (sizes / np.sqrt(len(sample)) + 0.01)
        whitening /= (1 + MARGIN) * np.linalg.norm((rows - scale.shift) @ whitening, axis=1).max() or 1
        arrays = {"low": low - slack, "high": high + slack, "centre": scale.shift, "whitening": whitening}
        return cls(**{name: torch.from_numpy(array) for name, array in arrays.items()})

    def beyond_range(self, observations: Tensor) -> Tensor:
        """Whether any of these columns, the first, lies outside its logged range or is not finite."""
        columns = observations.shape[-1]
        return ~((observations >= self.low[:columns]) & (observations <= self.high[:columns])).all(-1)

    def forward(self, observations: Tensor) -> Tensor:
        """Whether each row lies outside the data. A non-finite one does."""
        distances = ((observations - self.centre) @ self.whitening).square().sum(-1)
        return self.beyond_range(observations) | ~(distances <= 1)
