"""What every kind of model is trained from: the logs, their scales, and a holdout of whole episodes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages
from leadline.data.pieces import rows_of
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array
from leadline.dynamics import lineage
from leadline.dynamics.origin import Origin
from leadline.engine.loop import Watchers
from leadline.engine.noise import derive_seed
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.errors import InputError

if TYPE_CHECKING:
    from leadline.dynamics.trained import Dynamics

HOLDOUT_SHARE, MOST_HELD_OUT, MOST_CHECKED = 0.1, 20_000, 5_000
LEAST_ROWS = 50


@dataclass(frozen=True)
class Fitting:
    data: Dataset
    config: Any
    """An instance of the kind's `Config`."""
    seed: int
    runtime: Runtime
    folder: RunFolder
    """For checkpoints and TensorBoard's logs."""
    watchers: Watchers
    """Monitors to add, if the engine's loop does the training."""
    earlier: "Dynamics | None" = None
    """A model of the same kind to start from."""

    @cached_property
    def split(self) -> tuple[Array, Array]:
        return continued_split(self.data, self.seed, self.earlier) if self.earlier else split(self.data, self.seed)

    @cached_property
    def origin(self) -> Origin | None:
        return Origin(self.earlier, self.data, self.split[0]) if self.earlier else None

    @cached_property
    def scales(self) -> tuple[Scaling, Affine]:
        """The data's `scales`, but with the inputs scaled as the earlier model had them."""
        scaling, outcomes = scales(self.data)
        if self.origin is None:
            return scaling, outcomes
        inputs = self.origin.input_scale(scaling.observations.joined(scaling.actions))
        features = len(self.data.schema.features)
        return Scaling(inputs[:features], inputs[features:], scaling.rewards), outcomes


def split(data: Dataset, seed: int) -> tuple[Array, Array]:
    """Row numbers to train on and to hold out. Neighbouring rows are near copies, so whole episodes are held out.

    Episodes longer than a fiftieth of the data are cut into blocks first, so that the holdout has several parts.
    With cameras, the encoder and all of its models hold out the same rows, so that it has never seen those.
    """
    seed = 0 if data.schema.cameras else seed
    block = np.cumsum(ages(data.ends) % max(10, len(data) // 50) == 0) - 1
    order = np.random.default_rng(derive_seed(seed, "holdout")).permutation(block[-1] + 1)
    taken = np.searchsorted(np.cumsum(np.bincount(block)[order]), min(HOLDOUT_SHARE * len(data), MOST_HELD_OUT)) + 1
    held_out = np.isin(block, order[:taken])
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def continued_split(data: Dataset, seed: int, earlier: "Dynamics") -> tuple[Array, Array]:
    """The same, but no row is held out that the earlier model has learned from. Its own holdout stays held out."""
    held_out, new = lineage.spared(earlier, data), lineage.unmet(earlier, data)
    if len(new):
        held_out = np.union1d(held_out, new[split(rows_of(data, new), seed)[1]])
    return np.setdiff1d(np.arange(len(data)), held_out), held_out


def scales(data: Dataset) -> tuple[Scaling, Affine]:
    """The scaling of the inputs, and the one that standardises the outcomes."""
    current = len(data.schema.observations)
    actions = Affine.identity(len(data.schema.choices)) if data.schema.discrete else Affine.of(data.actions)
    scaling = Scaling(data.observation_scale, actions, Affine.of(data.rewards[:, None]))
    known = np.flatnonzero(data.next_known)

    def changes(chunk: slice) -> Array:
        return np.asarray((data.following(known[chunk]) - data.observations[known[chunk]])[:, :current])

    # A counter's steps differ only by rounding, in the data's own type or in the float32 of the table.
    size = np.abs(scaling.observations.shift) + 2 * scaling.observations.scale
    rounding = np.spacing(size.astype(data.observations.dtype)) + 2e-7 * scaling.observations.scale
    return scaling, Affine.standardising(len(known), changes, rounding[:current]).joined(scaling.rewards)


def check_learnable(data: Dataset) -> None:
    if (known := int(data.next_known.sum())) < LEAST_ROWS:
        raise InputError(
            f"Only {known} rows have a known next observation, too few to learn a model from. "
            "Check the episode flags, or give next_observations."
        )
