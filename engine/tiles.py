"""How the Triton kernels cut their work. The sizes fit shared memory and registers, and have not been timed."""

from typing import Any

import torch
import triton
from torch import Tensor

Options = dict[str, Any]


def overlaps(device: torch.device) -> bool:
    """Whether a kernel can be launched before the one ahead of it has ended."""
    return device.type == "cuda" and torch.version.hip is None and torch.cuda.get_device_capability(device) >= (9, 0)


def launching(like: Tensor) -> Options:
    return {"OVERLAP": True, "launch_pdl": True} if overlaps(like.device) else {"OVERLAP": False}


def covering(size: int, most: int = 256) -> int:
    """A side of a tile: tensor cores need a power of two from 16."""
    return min(most, max(16, int(triton.next_power_of_2(size))))


def roomy(device: torch.device) -> bool:
    """Cards for data centres have 164 kB of shared memory or more, and others 99 kB."""
    card: Any = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return card is None or bool(card.shared_memory_per_block_optin > 160_000)


def by_rows(rows: int, dot: str, device: torch.device) -> Options:
    """For `rows` over all networks. Small blocks spread few rows over the chip. Large ones read each weight less."""
    if dot == "tf32x3" or not (roomy(device) or (dot == "bfloat16" and rows > 4096)):
        return {"ROWS": 16, "SLICE": 32, "num_warps": 8, "num_stages": 2}
    if rows <= 4096:
        return {"ROWS": 16, "SLICE": 64, "num_warps": 8, "num_stages": 3}
    return {"ROWS": 64, "SLICE": 32, "num_warps": 8, "num_stages": 3}


def by_weights(networks: int) -> Options:
    if networks <= 16:
        return {"TILE": 64, "SLICE": 64, "num_warps": 4, "num_stages": 3}
    return {"TILE": 128, "SLICE": 32, "num_warps": 8, "num_stages": 3}
