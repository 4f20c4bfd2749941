"""A Gaussian ensemble over an encoder's latent state, as in LOMPO (Rafailov et al. 2020, arXiv 2012.11547).

An encoder gives some latent even for a scene that it has never seen, and the members may well agree about it. So their
spread is widened by the strangeness of the frames that a rollout began with, whichever measure then reads it.
"""

from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine
from leadline.dynamics.diagnostics import Diagnosis
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.gaussian.ensemble import Ensemble, EnsembleModel
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.filmstrip import filmstrip
from leadline.dynamics.latent.sight import Row, Sight, is_raw
from leadline.dynamics.model import Binding
from leadline.dynamics.trained import Check, Forecast
from leadline.dynamics.uncertainty import Measure, Prediction
from leadline.engine.board import Board
from leadline.engine.runtime import Runtime
from leadline.errors import InputError

LEAST_EXPLAINED = 0.5


@dataclass(kw_only=True)
class Latent(Ensemble):
    name = "latent"

    def __post_init__(self) -> None:
        self.encoder: Encoder | None = None
        """The run's, which has a file of its own."""

    @classmethod
    def check(cls, config: Any, data: Dataset, runtime: Runtime) -> None:
        if data.schema.cameras is None:
            raise InputError(
                "The latent model is for data with cameras. Name them with --images, or leave out --model."
            )
        super().check(config, data, runtime)

    @classmethod
    def fit(cls, job: Fitting) -> tuple[Self, dict[str, Any]]:
        model, found = super().fit(job)
        # The logs' strangeness is always 0, and on its own scale any other value would be lost.
        scale = model.inputs.scale.copy()
        scale[model.strangeness] = 1
        model.inputs, model.encoder = Affine(model.inputs.shift, scale), job.data.encoder
        model.checks.append(_describes_frames(job.data.encoder))
        if job.config.figures and job.data.footage and job.data.footage.reel.at_hand:
            picture = filmstrip(Diagnosis(model, job.data, job.split[1], 1))
            with closing(Board(job.folder.path / "events", ["frames"], 0)) as board:
                board.images({"trust/0_imagined_frames": picture}, found["steps"])
        return model, found

    @property
    def strangeness(self) -> int:
        """Its place among the observations."""
        return int(self.schema.camera_columns.stop) - 1

    def bind(self, binding: Binding) -> EnsembleModel:
        """A policy's own scale hides the strangeness from it, so its training needs only the plain ensemble."""
        is_seen = binding.scaling.observations.scale[self.strangeness] > 0
        return LatentModel(self, binding) if is_seen else super().bind(binding)

    def predict(
        self, observations: Row, actions: ArrayLike, measure: str | Measure = "total", previous: Row | None = None
    ) -> Forecast:
        """Observations may be frames. Speeds come from the `previous` ones, and without those all is taken as still."""
        rows: Any = observations
        if is_raw(observations, self.schema):
            assert self.encoder is not None
            sight = Sight(self.encoder, self.schema)
            sight.last = None if previous is None else sight.latents(previous)
            rows = sight.next_row(observations)
        return super().predict(rows, actions, measure)

    def draw(self, observations: ArrayLike) -> np.ndarray:
        """The frames that rows of observations stand for, shaped (row, camera, height, width, colour)."""
        assert self.encoder is not None
        latents = np.atleast_2d(observations)[:, self.schema.camera_columns][:, : len(self.encoder.centre)]
        return self.encoder.draw(torch.tensor(latents).float()).numpy()


def _describes_frames(encoder: Encoder) -> Check:
    """The members share one encoder, so their agreement says nothing about what it fails to see."""
    explained = encoder.about.explained
    finding = f"The latents explain {max(explained, 0):.0%} of how held-out frames vary."
    return Check("its encoder describes new frames", explained >= LEAST_EXPLAINED, finding)


class LatentModel(EnsembleModel):
    def __init__(self, latent: Latent, binding: Binding) -> None:
        super().__init__(latent, binding)
        self.column, scale = latent.strangeness, binding.scaling.observations
        self.unit, self.familiar = float(scale.scale[self.column]), -float((scale.shift * scale.gain)[self.column])

    def predict(self, state: Tensor, actions: Tensor) -> Prediction:
        before, scaled, after = state.tensor_split([self.column, self.column + 1], -1)
        plain = super().predict(torch.cat([before, torch.full_like(scaled, self.familiar), after], -1), actions)
        strangeness = (self.unit * (scaled - self.familiar)).clamp(min=0)[:, None]
        apart = plain.mean - plain.mean[:, : self.elites].mean(1, keepdim=True)
        return Prediction(plain.mean + strangeness * apart, plain.std * (1 + strangeness), plain.ending)
