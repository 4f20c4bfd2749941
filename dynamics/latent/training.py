"""Train an encoder, so that its latents draw the frames, move smoothly, and predict what follows and the reward.

The decoder and the predictor get the latents with noise of a fixed size. To be heard over it a latent must grow, and
its moves and surprises then cost more. So the encoder keeps only those that repay this, and the rest fall silent.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.footage import Footage
from leadline.data.latents import without_cameras
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.fitting import split
from leadline.dynamics.latent.encoder import About, Encoder, mlp
from leadline.dynamics.latent.pretrained import Pretrained
from leadline.dynamics.latent.sight import distinct, hash_of, over_frames, rows_before
from leadline.dynamics.trained import QUANTILE, THRESHOLD
from leadline.engine.noise import derive_seed
from leadline.errors import InputError

NOISE, BATCH, RATE, DECAY = 0.03, 128, 6e-3, 0.01
# What a latent's speed, its acceleration and the predictor's error cost, each squared and in units of the noise.
COSTS = {"speed": 0.03, "acceleration": 0.1, "surprise": 0.1}
# These bound the memory that training takes, whatever the size of the logs.
MOST_ROWS, MOST_HELD_OUT, MOST_FOR_COMPONENTS, STRETCH = 40_000, 4_000, 3_000, 50
LEAST_TOLERANCE = 2 / 255
REPORTS = 20


def default_steps(rows: int) -> int:
    return int(np.clip(rows // 5, 1_000, 6_000))


class Batch(NamedTuple):
    frames: Tensor
    """The components of the row before, the row itself and what followed, shaped (3, row, component)."""
    beside: Tensor
    """The action and any vectors."""
    rewards: Tensor
    terminals: Tensor
    whole: Tensor
    """1 where all three frames are real."""


@dataclass
class Sample:
    """Some of the logged rows, with each of their frames held once."""

    components: Tensor
    missed: Tensor
    which: Tensor
    columns: list[Tensor]

    @classmethod
    def of(cls, data: Dataset, footage: Footage, rows: Array, encoder: Encoder) -> "Sample":
        before = rows_before(data)[rows]
        after = np.where(data.next_known[rows, None], footage.following[rows], footage.now[rows])
        numbers, which = distinct(np.stack([footage.now[before], footage.now[rows], after]))
        found = over_frames(lambda frames: torch.column_stack(encoder.components(frames)), footage.reel, numbers)
        beside = np.c_[data.schema.encode(data.actions), without_cameras(data.observations, data.schema)]
        scaled = [Affine.of(values).apply(values[rows]) for values in (beside, data.rewards[:, None])]
        columns = [scaled[0], scaled[1][:, 0], data.terminals[rows], (before < rows) & data.next_known[rows]]
        return cls(found[:, :-1], found[:, -1], torch.tensor(which), [torch.tensor(each).float() for each in columns])

    def __len__(self) -> int:
        return self.which.shape[1]

    def __getitem__(self, rows: Tensor | slice) -> Batch:
        return Batch(self.components[self.which[:, rows]], *(column[rows] for column in self.columns))


def errors(encoder: Encoder, predictor: nn.Module, batch: Batch, noise: float) -> dict[str, Tensor]:
    """Those of the frames, their change and the reward are shares of the variance."""

    def mean_square(values: Tensor) -> Tensor:
        return (batch.whole * values.square().sum(-1)).sum() / batch.whole.sum().clamp(min=1)

    latents = encoder.state(batch.frames)
    speed, following = latents.diff(dim=0)
    heard = latents[1:] + noise * torch.randn_like(latents[1:])
    missed = encoder.decoder(heard) - batch.frames[1:]
    pace = mean_square(speed).detach().sqrt() + 1e-6
    predicted = predictor(torch.cat([heard[0], speed / pace, batch.beside], 1))
    return {
        "frames": missed.square().sum(-1).mean() / (batch.frames[1].var(0).sum() + 1e-6),
        "change": mean_square(missed[1] - missed[0]) / (mean_square(batch.frames[2] - batch.frames[1]) + 1e-6),
        "reward": (predicted[:, -2] - batch.rewards).square().mean(),
        "ending": functional.binary_cross_entropy_with_logits(predicted[:, -1], batch.terminals),
        "speed": mean_square(following) / NOISE**2,
        "acceleration": mean_square(following - speed) / NOISE**2,
        "surprise": mean_square(following - speed - pace * predicted[:, :-2]) / NOISE**2,
    }


def loss_of(found: dict[str, Tensor], progress: float) -> Tensor:
    """A logarithm is a Gaussian likelihood whose variance is free. Costs set in once there is something to lose."""
    drawing = (found["frames"] + 1e-4).log() + (found["change"] + 1e-4).log()
    outcomes = (found["reward"] + 0.01).log() / 2 + found["ending"]
    return drawing + outcomes + min(1, 3 * progress) ** 2 * sum(cost * found[name] for name, cost in COSTS.items())


def train_encoder(data: Dataset, seed: int, report: Callable[[int, dict[str, float]], None]) -> Encoder:
    """It never sees the rows that models of this data hold out. `report` gets the updates done and errors on those."""
    footage, cameras = data.footage, data.schema.cameras
    assert footage is not None and cameras is not None
    rows, held_out = split(data, seed)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        pretrained = Pretrained.named(cameras.encoder) if cameras.encoder else None
        torch.default_generator.manual_seed(derive_seed(seed, "encoder"))
        encoder = Encoder(About(cameras, pretrained.description if pretrained else None, hash_of(footage)), pretrained)
        _fit_components(encoder, footage, evenly(rows, MOST_FOR_COMPONENTS))
        sample = Sample.of(data, footage, _stretches(rows, MOST_ROWS), encoder)
        unseen = Sample.of(data, footage, _stretches(held_out, MOST_HELD_OUT), encoder)
        predictor = mlp(2 * cameras.latents + sample.columns[0].shape[1], cameras.latents + 2)

        weights = [*encoder.network.parameters(), *encoder.decoder.parameters(), *predictor.parameters()]
        adam = torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=DECAY, fused=True)
        steps = cameras.encoder_steps or default_steps(len(data))
        for step in range(1, steps + 1):
            adam.param_groups[0]["lr"] = RATE * min(1, 10 * step / steps) * np.cos(np.pi / 2 * (step - 1) / steps) ** 2
            adam.zero_grad()
            batch = sample[torch.randint(len(sample), (BATCH,))]
            loss_of(errors(encoder, predictor, batch, NOISE), step / steps).backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            adam.step()
            if step * REPORTS // steps > (step - 1) * REPORTS // steps:
                with torch.no_grad():
                    found = {name: float(each) for name, each in errors(encoder, predictor, unseen[:], 0).items()}
                report(step, found)
        encoder.requires_grad_(False).about.explained = 1 - found["frames"]
        states = encoder.state(sample.components)
        _keep_principal_axes(encoder, states)
        # Where frames barely move in a step, the errors of a coarser denoiser would outweigh their speed.
        latents = (states - encoder.centre) @ encoder.axes
        pace = latents[sample.which[1:]].diff(dim=0).square().sum(-1).mean().sqrt()
        encoder.settling.fit(latents, float(pace.clamp(NOISE / 1000, NOISE)), steps // 2)
    encoder.tolerance.copy_(_tolerance(unseen.missed))
    return encoder


def accustom(encoder: Encoder, footage: Footage) -> float:
    """Make these frames familiar too, with no change to any latent. Returns the share of them that were strange."""
    numbers = evenly(footage.now, MOST_HELD_OUT)
    missed = over_frames(lambda frames: encoder.components(frames)[1], footage.reel, numbers)
    strange = float((missed > encoder.tolerance).float().mean())
    encoder.tolerance.copy_(torch.maximum(encoder.tolerance, _tolerance(missed)))
    encoder.about.familiar = hash_of(footage)
    return strange


def _tolerance(missed: Tensor) -> Tensor:
    return (THRESHOLD * missed.quantile(QUANTILE)).clamp(min=LEAST_TOLERANCE)


def _stretches(rows: Array, most: int) -> Array:
    """At most `most` of them, in runs, since neighbours share their frames."""
    return (
        rows
        if len(rows) <= most
        else rows[evenly(np.arange(len(rows) - STRETCH), most // STRETCH)[:, None] + np.arange(STRETCH)].ravel()
    )


def _fit_components(encoder: Encoder, footage: Footage, rows: Array) -> None:
    encoder.pixels.fit(over_frames(encoder.blurred, footage.reel, footage.now[rows]))
    encoder.background.copy_(torch.from_numpy(footage.reel[footage.now[evenly(rows, 500)]].mean(0)))
    if encoder.pretrained is not None and encoder.features is not None:
        encoder.features.fit(over_frames(encoder.pretrained, footage.reel, footage.now[rows]))


def _keep_principal_axes(encoder: Encoder, latents: Tensor) -> None:
    if not latents.isfinite().all():
        raise InputError("The encoder's training went non-finite. Try another --seed.")
    variances, axes = torch.linalg.eigh(latents.T.cov().reshape(encoder.axes.shape))
    heard = variances >= variances.max().clamp(max=NOISE**2)
    encoder.centre.copy_(latents.mean(0))
    encoder.axes.copy_((axes * heard).flip(1))
