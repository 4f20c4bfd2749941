"""A Gaussian ensemble over an encoder's latent state, as in LOMPO (Rafailov et al. 2020, arXiv 2012.11547).

The members share one encoder, so left to themselves they would agree about its mistakes. Their spread is widened in two
ways, whichever measure then reads it:

- It is never less than a share of the noise, most of which is the encoder's. Otherwise differences far too small to
  see in a frame would count as unknown, and the penalty would keep a policy wherever the logs are thickest.
- It grows with the strangeness of the frames that a rollout began with, since any scene gets some latent.
"""

import copy
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from leadline.data.dataset import Dataset
from leadline.data.inputs import checked_actions
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.diagnostics import Diagnosis
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.gaussian.ensemble import Ensemble, EnsembleModel
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.filmstrip import filmstrip
from leadline.dynamics.latent.sight import Row, Sight, is_raw
from leadline.dynamics.model import Advance, Binding, Convert
from leadline.dynamics.trained import Check, Forecast
from leadline.dynamics.uncertainty import Measure, Prediction
from leadline.engine.board import Board
from leadline.engine.runtime import Runtime
from leadline.errors import InputError

LEAST_EXPLAINED = 0.5
# The members disagree by at least this share of the noise that they expect.
SHARED_DOUBT = 0.3
# The share of the way back to the latents of real frames that each imagined step takes.
SETTLING = 0.5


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

    def units(self, standardised: bool) -> Tensor:
        """Latents share one unit. In units of its own, the slightest of them would count as much as the main one."""
        units = super().units(standardised)
        for columns in self.schema.latent_columns if standardised else ():
            units[columns] *= torch.tensor(self.spread[columns] / (self.spread[columns].max() or 1))
        units[self.strangeness] = standardised
        return units

    def bind(self, binding: Binding) -> "LatentModel":
        return LatentModel(self, binding)

    def predict(
        self,
        observations: Row,
        actions: ArrayLike,
        measure: str | Measure = "total",
        previous: Row | None = None,
        applied: ArrayLike | None = None,
    ) -> Forecast:
        """Observations may be frames. Without the `previous` ones and the actions `applied` since, all is at rest."""
        rows: Any = observations
        if is_raw(observations, self.schema):
            rows = self._features(observations, observations if previous is None else previous, applied)
        return super().predict(rows, actions, measure)

    def _features(self, frames: Row, previous: Row, applied: ArrayLike | None) -> Array:
        """What came before the previous frames is not known, so the speed is taken to have held."""
        assert self.encoder is not None
        schema, sight, speeds = self.schema, Sight(self.encoder, self.schema), self.schema.latent_columns[1]
        before, now = sight.next_row(previous), sight.next_row(frames)
        if not schema.history:
            return now
        before[..., speeds], rows = now[..., speeds], len(np.atleast_2d(now))
        taken = np.tile(schema.padding, (rows, 1)) if applied is None else checked_actions(applied, schema, rows)
        return np.concatenate([now, *[before, taken.reshape(*now.shape[:-1], -1)] * schema.history], -1)

    def draw(self, observations: ArrayLike) -> Array:
        """The frames that rows of observations stand for, shaped (row, camera, height, width, colour)."""
        assert self.encoder is not None
        latents = np.atleast_2d(observations)[:, self.schema.latent_columns[0]]
        return self.encoder.draw(torch.tensor(latents).float()).numpy()


def _describes_frames(encoder: Encoder) -> Check:
    """The members share one encoder, so their agreement says nothing about what it fails to see."""
    explained = encoder.about.explained
    finding = f"The latents explain {max(explained, 0):.0%} of how held-out frames vary."
    return Check("its encoder describes new frames", explained >= LEAST_EXPLAINED, finding)


class LatentModel(EnsembleModel):
    """The strangeness never changes, so its outcome is free to hold the members' doubt of the encoder."""

    sides: Tensor
    is_strangeness: Tensor

    def __init__(self, latent: Latent, binding: Binding) -> None:
        super().__init__(latent, binding)
        self.column, scale = latent.strangeness, binding.scaling.observations
        self.unit, self.familiar = float(scale.scale[self.column]), -float((scale.shift * scale.gain)[self.column])
        self.latents, self.speeds = latent.schema.latent_columns
        own = Affine.identity(self.speeds.start - self.latents.start)
        self.to_latents, self.from_latents = Convert(scale[self.latents], own), Convert(own, scale[self.latents])
        self.to_speeds, self.from_speeds = Convert(scale[self.speeds], own), Convert(own, scale[self.speeds])
        encoder = latent.encoder or (binding.data.encoder if binding.data else None)
        self.settling = copy.deepcopy(encoder.settling) if encoder else None

        sides = torch.linspace(-1, 1, self.elites)
        sides = functional.pad(sides / sides.std(correction=0), (0, self.network.highest.shape[1] - self.elites))
        self.register_buffer("sides", sides.view(1, -1, 1, 1), persistent=False)
        outcomes = torch.arange(self.current + 1).view(1, 1, 1, -1)
        self.register_buffer("is_strangeness", (outcomes == self.column).float(), persistent=False)

    def predict(self, state: Tensor, actions: Tensor) -> Prediction:
        before, scaled, after = state.tensor_split([self.column, self.column + 1], -1)
        plain = super().predict(torch.cat([before, torch.full_like(scaled, self.familiar), after], -1), actions)
        std = torch.where(self.is_strangeness > 0, 1e-6, plain.std)
        noise = (std * self.units).square().sum(-1, keepdim=True).mean(1, keepdim=True).sqrt()
        mean = torch.where(self.is_strangeness > 0, SHARED_DOUBT * noise * self.sides, plain.mean)
        if not self.unit:  # A policy's own scale hides the strangeness.
            return Prediction(mean, std, plain.ending)
        strangeness = (self.unit * (scaled - self.familiar)).clamp(min=0)[:, None]
        apart = mean - mean[:, : self.elites].mean(1, keepdim=True)
        return Prediction(mean + strangeness * apart, std * (1 + strangeness), plain.ending)

    def advance(self, state: Tensor, actions: Tensor, outcome: Tensor) -> Advance:
        """The latents move by their new speeds, as they do in the logs. Drawn apart, the two would not agree."""
        following, rewards, cut = super().advance(state, actions, outcome)
        latents, speeds = self.to_latents(state[..., self.latents]), self.to_speeds(following[..., self.speeds])
        if self.settling is not None:
            speeds = speeds + SETTLING * self.settling(latents + speeds)
        before, _, after = following.tensor_split([self.latents.start, self.speeds.stop], -1)
        moved = [self.from_latents(latents + speeds), self.from_speeds(speeds)]
        return Advance(torch.cat([before, *moved, after], -1), rewards, cut)
