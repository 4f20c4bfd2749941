"""Random numbers: drawn ahead from one stream per member, and handed to an update as plain tensors."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

# Updates whose batches and noise are drawn together, and which a GPU runs as one CUDA graph.
BLOCK = 50


def derive_seed(seed: int, purpose: str, step: int = 0) -> int:
    """An independent seed for each member, purpose and step, so that a step count is all the random state there is."""
    return int(np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), step]).generate_state(1, np.uint64)[0] >> 1)


def streams(seeds: Sequence[int], purpose: str, step: int, device: torch.device) -> list[torch.Generator]:
    """One generator per member."""
    return [torch.Generator(device).manual_seed(derive_seed(seed, purpose, step)) for seed in seeds]


class Noise:
    """Deals out one step's random numbers, from pools shaped (population, count). Shapes omit the population axis."""

    def __init__(self, normals: Tensor, uniforms: Tensor) -> None:
        self.pools = normals, uniforms
        self.used = [0, 0]

    def normal(self, *shape: int) -> Tensor:
        return self._deal(0, shape)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform on [0, 1)."""
        return self._deal(1, shape)

    def _deal(self, pool: int, shape: tuple[int, ...]) -> Tensor:
        start = self.used[pool]
        self.used[pool] += math.prod(shape)
        return torch.unflatten(self._read(pool, start, self.used[pool]), 1, shape)

    def _read(self, pool: int, start: int, stop: int) -> Tensor:
        return self.pools[pool][:, start:stop]


class CountingNoise(Noise):
    """Deals out constants without end, so that a rehearsal can count how many numbers a step uses."""

    def _read(self, pool: int, start: int, stop: int) -> Tensor:
        like = self.pools[pool]
        return like.new_full((len(like), stop - start), 0.5)


class FreshNoise(Noise):
    """Draws as it is asked, for a population of one that acts outside the training loop."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.draws, self.used = (rng.standard_normal, rng.random), [0, 0]

    def _read(self, pool: int, start: int, stop: int) -> Tensor:
        return torch.from_numpy(self.draws[pool]((1, stop - start), np.float32))


def draw(generators: Sequence[torch.Generator], steps: int, used: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The normal and uniform pools of several steps, each shaped (step, population, count)."""
    normals, uniforms = (
        torch.stack([sample(steps, count, generator=stream, device=stream.device) for stream in generators], 1)
        for sample, count in zip((torch.randn, torch.rand), used, strict=True)
    )
    return normals, uniforms
