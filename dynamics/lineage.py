"""Which rows a model and its ancestors have met, so that nothing is checked or judged on what it has learned."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from leadline.data import marks
from leadline.data.dataset import Dataset
from leadline.data.schema import Array

if TYPE_CHECKING:
    from leadline.dynamics.trained import Dynamics

# Among a model's `held_out`, the marks of: its own data, the part of that which it held out, and its ancestors' data.
MET, SPARED, PRETRAINED = "held_out/met", "held_out/spared", "held_out/pretrained"


def remember(model: "Dynamics", data: Dataset, held_out: Array, earlier: "Dynamics | None" = None) -> None:
    """Note in a model what it was trained on, and what it started from."""
    own = marks.marks_of(data)
    model.held_out |= {MET: torch.from_numpy(own), SPARED: torch.from_numpy(own[held_out])}
    if earlier is not None:
        model.held_out[PRETRAINED] = torch.from_numpy(np.unique(_marks(earlier, MET, PRETRAINED)))
        model.ancestors = [*earlier.ancestors, earlier.digest]


def unmet(model: "Dynamics", data: Dataset) -> Array:
    """The rows that neither this model nor an ancestor has had in its data."""
    return np.flatnonzero(~marks.within(data, _marks(model, MET, PRETRAINED)))


def spared(model: "Dynamics", data: Dataset) -> Array:
    """The rows that it has had, but that neither it nor an ancestor has learned from."""
    return np.flatnonzero(marks.beginning(data, _marks(model, SPARED)))


def not_pretrained(model: "Dynamics", data: Dataset) -> Array:
    """The rows that no ancestor has had in its data."""
    return np.flatnonzero(~marks.within(data, _marks(model, PRETRAINED)))


def _marks(model: "Dynamics", *names: str) -> Array:
    found = [model.held_out[name].numpy() for name in names if name in model.held_out]
    return np.concatenate([np.empty(0, np.int64), *found])
