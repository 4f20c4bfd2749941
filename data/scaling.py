"""Scales fitted to the data, so that networks never see the user's units and users never see the networks'."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from leadline.data.columns import chunks
from leadline.data.schema import Array

# Values that lie further than this many of an earlier run's deviations from its mean cannot be learned on its scale.
FARTHEST_KEPT = 100


@dataclass(frozen=True)
class Affine:
    """A user's value is `shift + scale * scaled`, in float64. A scale of 0 marks a constant, which always maps to 0."""

    shift: Array
    scale: Array

    @cached_property
    def gain(self) -> Array:
        return np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)

    @property
    def log_volume(self) -> float:
        """What a log-density gains when values are scaled."""
        return float(np.log(self.scale[self.scale > 0]).sum())

    def apply(self, values: Array) -> Array:
        return np.asarray((values - self.shift) * self.gain, np.float32)

    def invert(self, scaled: Array) -> Array:
        return np.asarray(self.shift + self.scale * scaled)

    def __getitem__(self, columns: slice | list[int]) -> "Affine":
        return Affine(self.shift[columns], self.scale[columns])

    def joined(self, other: "Affine") -> "Affine":
        return Affine(np.r_[self.shift, other.shift], np.r_[self.scale, other.scale])

    def kept_as(self, earlier: "Affine") -> "Affine":
        """The earlier scale, except for columns that were constant then, or that have since moved far beyond it."""
        kept = np.hypot(self.shift - earlier.shift, self.scale) < FARTHEST_KEPT * earlier.scale
        return Affine(np.where(kept, earlier.shift, self.shift), np.where(kept, earlier.scale, self.scale))

    def to_json(self) -> dict[str, list[float]]:
        return {"shift": self.shift.tolist(), "scale": self.scale.tolist()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(np.array(stored["shift"], float), np.array(stored["scale"], float))

    @classmethod
    def identity(cls, columns: int) -> Self:
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def standardising(cls, rows: int, read: Callable[[slice], Array], resolution: Array | float = 0) -> Self:
        """Mean 0 and deviation 1 for the columns of `read`. One that varies by `resolution` or less is constant."""
        origin = read(slice(0, 1))[0].astype(np.float64)  # Measured from one row, an offset costs no precision.
        total, squares = np.zeros_like(origin), np.zeros_like(origin)
        for chunk in chunks(rows):
            values = read(chunk) - origin
            total += np.einsum("ij->j", values)
            squares += np.einsum("ij,ij->j", values, values)
        deviation = np.sqrt(np.maximum(squares / rows - (total / rows) ** 2, 0))
        return cls(origin + total / rows, np.where(deviation > resolution, deviation, 0))

    @classmethod
    def of(cls, values: Array) -> Self:
        """Standardises a matrix. A column that varies only in its last bit or so counts as constant."""
        return cls.standardising(len(values), values.__getitem__, np.spacing(np.abs(values[0])))


@dataclass(frozen=True)
class Scaling:
    observations: Affine
    actions: Affine
    rewards: Affine

    def outcomes(self, observations: int) -> Affine:
        """The scale of what a model predicts: the change of the first `observations` features, then the reward."""
        return Affine(np.zeros(observations), self.observations.scale[:observations]).joined(self.rewards)

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name).to_json() for field in fields(self)}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{name: Affine.from_json(affine) for name, affine in stored.items()})
