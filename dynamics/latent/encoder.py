"""From a row's frames to a few numbers, and back to a rough picture.

The frames are blurred and reduced to their principal components, from which an MLP gives the latent state. What the
components cannot draw says how strange the frames are. A pretrained network's features may feed the MLP instead.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.data.frames import FRAME, SIZE
from leadline.data.schema import Cameras
from leadline.dynamics.latent.pretrained import Pretrained
from leadline.dynamics.latent.settling import Settling
from leadline.engine.storage import load_tensors, save_tensors
from leadline.engine.typed import from_json, to_json

FILE = "encoder.safetensors"
# Stored encoders have these shapes.
COMPONENTS, WIDTH = 192, 128
# In pixels. Blurred, a frame changes smoothly as things move, and half as many rows and columns hold all of it.
BLUR = 1.5
MOST_STRANGE = 1000.0


def mlp(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs)
    return nn.Sequential(*layers)


class Components(nn.Module):
    """Principal components, in their natural proportions and scaled together to a total variance of 16."""

    mean: Tensor
    basis: Tensor
    unit: Tensor

    def __init__(self, features: int, count: int) -> None:
        super().__init__()
        for name, shape in (("mean", (features,)), ("basis", (features, count)), ("unit", ())):
            self.register_buffer(name, torch.zeros(shape))

    def fit(self, sample: Tensor) -> None:
        self.mean.copy_(sample.mean(0))
        _, sizes, directions = torch.svd_lowrank(sample.sub_(self.mean), min(self.basis.shape[1], *sample.shape))
        self.basis[:, : len(sizes)] = directions
        self.unit.copy_((sizes.square().sum() / (16 * len(sample))).sqrt().clamp(min=1e-6))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.basis / self.unit

    def deviations(self, components: Tensor) -> Tensor:
        """Of the features from their mean."""
        return self.unit * components @ self.basis.T


@dataclass
class About:
    cameras: Cameras
    pretrained: dict[str, Any] | None = None
    """What builds that network again, with no download."""
    familiar: str = ""
    """A hash of the frames that it was trained on or fitted to."""
    explained: float = 0.0
    """The share of the variance of held-out frames that their latents explain."""


class Encoder(nn.Module):
    """Frames are shaped (row, camera, SIZE, SIZE, 3), with values up to 255."""

    blur: Tensor
    background: Tensor
    centre: Tensor
    axes: Tensor
    """The principal axes of the MLP's outputs. Those along which nothing is told are 0, and so are their latents."""
    tolerance: Tensor
    """The most by which the components may miss a blurred pixel of a familiar frame."""

    def __init__(self, about: About, pretrained: Pretrained | None) -> None:
        super().__init__()
        self.about, self.pretrained = about, pretrained
        cameras, latents = len(about.cameras.names), about.cameras.latents
        self.pixels = Components(cameras * 3 * (SIZE // 2) ** 2, COMPONENTS)
        self.features = Components(cameras * pretrained.width, COMPONENTS) if pretrained else None
        self.network = mlp(COMPONENTS, latents)
        self.decoder = mlp(latents, COMPONENTS * (2 if pretrained else 1))
        self.settling = Settling(latents)
        places = torch.arange(SIZE, dtype=torch.float32)
        blur = torch.softmax(-((places[:, None] - places[::2] - 0.5) ** 2) / (2 * BLUR**2), 0)
        self.register_buffer("blur", torch.where(blur > 1e-6, blur, 0))  # Denormals would slow the products.
        self.register_buffer("background", torch.zeros(cameras, *FRAME))
        self.register_buffer("centre", torch.zeros(latents))
        self.register_buffer("axes", torch.eye(latents))
        self.register_buffer("tolerance", torch.ones(()))

    def blurred(self, frames: Tensor) -> Tensor:
        planes = frames.permute(0, 1, 4, 2, 3).float() / 255
        return (self.blur.T @ planes @ self.blur).flatten(1)

    def components(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the pixels and then of any features, and the most by which they miss a pixel."""
        pixels = self.blurred(frames)
        found = self.pixels(pixels)
        missed = (self.pixels.deviations(found) + self.pixels.mean - pixels).abs().amax(1)
        if self.pretrained is not None and self.features is not None:
            found = torch.cat([found, self.features(self.pretrained(frames))], 1)
        return found, missed

    def state(self, components: Tensor) -> Tensor:
        """Before it is turned to its principal axes."""
        state: Tensor = self.network(components[..., -COMPONENTS:])
        return state

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The latents, and a column of strangeness, which is 0 for frames like those of the logs."""
        components, missed = self.components(frames)
        strangeness = ((missed / self.tolerance).square() - 1).clamp(0.0, MOST_STRANGE)
        return (self.state(components) - self.centre) @ self.axes, strangeness[:, None]

    @torch.no_grad()
    def draw(self, latents: Tensor) -> Tensor:
        """The uint8 frames that these latents stand for."""
        changes = self.pixels.deviations(self.decoder(latents @ self.axes.T + self.centre)[:, :COMPONENTS])
        planes = rearrange(changes, "row (plane y x) -> row plane y x", y=SIZE // 2, x=SIZE // 2)
        planes = nn.functional.interpolate(planes, (SIZE, SIZE), mode="bilinear")
        frames = self.background + 255 * rearrange(planes, "row (camera colour) y x -> row camera y x colour", colour=3)
        return frames.nan_to_num().round().clamp(0, 255).to(torch.uint8)

    def same_as(self, other: "Encoder") -> bool:
        """Whether the two give the same latents."""
        return torch.equal(self.centre, other.centre) and torch.equal(self.axes, other.axes)

    def save(self, folder: Path) -> None:
        save_tensors(folder / FILE, self.state_dict(), to_json(self.about))

    @classmethod
    def load(cls, folder: Path) -> Self:
        tensors, description = load_tensors(folder / FILE)
        about: About = from_json(About, description)
        with torch.random.fork_rng(devices=[]):
            encoder = cls(about, Pretrained.rebuilt(about.pretrained) if about.pretrained else None)
        encoder.load_state_dict(tensors)
        return encoder.requires_grad_(False).eval()
