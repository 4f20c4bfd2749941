"""A random prior for actions that the logs never tried (after Osband et al. 2018, arXiv 1806.03335).

Networks that are trained alike also extrapolate alike, so their agreement there proves nothing. Each member therefore
gets an opinion of its own, which is zero on the logged actions and grows with the distance from them.
"""

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.episodes import evenly
from leadline.data.schema import Array

# A stretch with no logged value is a gap if it is this share of the logged range.
WIDE, FAR = 0.15, 1e6


def gaps_in(actions: Array) -> Array:
    """For each column, the stretches below, above and, if there is one, within the logged values: (action, 3, 2)."""
    ordered = np.sort(np.vstack([evenly(actions, 100_000), actions.min(0), actions.max(0)]), 0).astype(float)
    gaps = []
    for values in ordered.T:
        widest = int(np.diff(values).argmax())
        is_gap = values[widest + 1] - values[widest] > WIDE * np.ptp(values)
        gaps.append([[-FAR, values[0]], [values[-1], FAR], values[[widest, widest + is_gap]]])
    return np.array(gaps)


class Opinions(nn.Module):
    """From standardised actions (population, batch, action) to what each member adds to each outcome's mean."""

    gaps: Tensor
    slopes: Tensor

    def __init__(self, gaps: Array, members: int, elites: int, spread: Array) -> None:
        """One standard deviation away from the logs, they differ by about `spread`. The elites' mean is unchanged."""
        super().__init__()
        slopes = np.random.default_rng(0).normal(size=(members, len(gaps), len(spread))) * spread
        self.register_buffer("gaps", torch.tensor(gaps[None]).float(), persistent=False)
        self.register_buffer("slopes", torch.tensor(slopes - slopes[:elites].mean(0))[None].float(), persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        low, high = self.gaps.unbind(-1)
        distances = torch.minimum(actions[..., None] - low, high - actions[..., None]).clamp(min=0).sum(-1)
        return (distances[:, None, :, :, None] * self.slopes[:, :, None]).sum(-2)
