"""A policy that takes frames, as one self-contained tensor function."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from leadline.data.frames import SIZE, channels_first
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.sight import VECTORS
from leadline.policies.portable import Portable, PortableController


class Resize(nn.Module):
    """What `frames.resized` does, to within a grey level, as two matrix products that any runtime has."""

    down: Tensor
    across: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape
        for name, side in zip(("down", "across"), shape[1:] if channels_first(shape) else shape[:2], strict=True):
            weights = functional.interpolate(torch.eye(side)[None, None], (side, SIZE), mode="bilinear", antialias=True)
            self.register_buffer(name, weights[0, 0])

    def forward(self, frames: Tensor) -> Tensor:
        planes = frames.float()[..., None] if len(self.shape) == 2 else frames.float()
        planes = (planes if channels_first(self.shape) else planes.permute(0, 3, 1, 2))[:, :3]
        planes = (self.down.T @ (planes @ self.across).round()).round()
        return planes.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)


class PortableCameras(nn.Module):
    """It does what `Controller` does, with a state that starts as zeros.

    The state is a 1 once it has begun, the last latents, and then the state of any history.
    """

    outputs = PortableController.outputs

    def __init__(self, policy: Portable, encoder: Encoder) -> None:
        super().__init__()
        self.policy, self.encoder, self.schema = policy, encoder, policy.schema
        assert self.schema.cameras is not None
        self.cameras, self.takes, self.gives = self.schema.cameras, policy.takes, policy.gives
        self.resizes = nn.ModuleList(map(Resize, self.cameras.shapes))
        beside = [VECTORS] * bool(self.schema.vectors) + ["applied"] * bool(self.schema.history)
        self.inputs = (*self.cameras.names, *beside, "state")

    def examples(self) -> tuple[Tensor, ...]:
        frames = [torch.zeros(2, *shape, dtype=torch.uint8) for shape in self.cameras.shapes]
        vectors = [torch.zeros(2, len(self.schema.vectors), dtype=self.takes)] * bool(self.schema.vectors)
        _, *history = self.policy.examples()
        state = torch.cat([torch.zeros(2, 1 + self.cameras.latents, dtype=torch.float64), *history[1:]], 1)
        return *frames, *vectors, *history[:1], state

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        named, state, kept = dict(zip(self.inputs, given, strict=True)), given[-1], 1 + self.cameras.latents
        frames = torch.stack([resize(each) for resize, each in zip(self.resizes, given, strict=False)], 1)
        latents, strangeness = (each.double() for each in self.encoder(frames))
        speeds = torch.where(state[:, :1] > 0, latents - state[:, 1:kept], 0)
        parts = [named[VECTORS].double()] if VECTORS in named else []
        now = torch.cat([*parts, latents, speeds, strangeness], 1)
        following = [torch.ones_like(strangeness), latents]
        if self.schema.history:
            actions, hand_back, past = self.policy(now, named["applied"], state[:, kept:])
            return actions, hand_back, torch.cat([*following, past], 1)
        return self.policy(now)[0], self.policy.support.beyond_range(now), torch.cat(following, 1)
