"""Bring imagined latents back among those that frames can give.

A pendulum's frames give one curve through several latents. Each imagined step adds noise across that curve too, and
nothing in the logs teaches a model to undo it, so long rollouts would drift to latents that stand for no frame.
"""

import torch
from torch import Tensor, nn

from leadline.engine.layers import StackedMLP

WIDTH, BATCH, RATE = 64, 256, 1e-2
# In units of the `noise` that it is fitted for.
LARGEST_SLIP = 3.0


class Settling(nn.Module):
    """A denoiser. Most of its examples have next to no noise, so it leaves real frames' latents where they are."""

    gain: Tensor
    unit: Tensor

    def __init__(self, latents: int) -> None:
        super().__init__()
        self.network = StackedMLP([latents, WIDTH, WIDTH, latents], activation="silu")
        for name in ("gain", "unit"):
            self.register_buffer(name, torch.zeros(1, 1, latents))

    def forward(self, latents: Tensor) -> Tensor:
        """The way back, from latents shaped (population, batch, latent)."""
        way: Tensor = self.network((latents * self.gain)[:, None])[:, 0]
        return self.unit * way

    @torch.enable_grad()
    def fit(self, latents: Tensor, noise: float, steps: int) -> None:
        used = latents.std(0) > 0
        self.gain.copy_(torch.where(used, 1 / latents.std(0), 0))
        self.unit.copy_(noise * used)
        adam = torch.optim.Adam(self.requires_grad_().parameters(), fused=True)
        for step in range(steps):
            adam.param_groups[0]["lr"] = RATE * (1 - step / steps)
            adam.zero_grad()
            sizes = LARGEST_SLIP * torch.rand(BATCH, 1).square()
            slips = self.unit * sizes * torch.randn(BATCH, len(used))
            left = slips + self(latents[torch.randint(len(latents), (BATCH,))] + slips)
            (left / (noise * (sizes + 0.2))).square().mean().backward()
            adam.step()
        self.requires_grad_(False)
