"""What is known about Gymnasium's MuJoCo tasks without running them: termination rules and reference scores."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

# D4RL's returns of a random and an expert policy (d4rl/infos.py), which score 0 and 100.
REFERENCE_SCORES = {
    "Ant": (-325.6, 3879.7),
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}


def _between(value: Tensor, low: float, high: float) -> Tensor:
    return (value > low) & (value < high)


def _hopper(o: Tensor) -> Tensor:
    return (o[..., 0] > 0.7) & (o[..., 1].abs() < 0.2) & (o[..., 1:].abs() < 100).all(-1)


def _double_pendulum(o: Tensor) -> Tensor:
    """The tip's height is not observed, but follows from the sines and cosines of the two joints."""
    return 0.6 * (o[..., 3] + o[..., 3] * o[..., 4] - o[..., 1] * o[..., 2]) > 1


# Whether an episode goes on after reaching this observation, in the environment's own units.
_ALIVE: dict[str, Callable[[Tensor], Tensor]] = {
    "Ant": lambda o: (o[..., 0] >= 0.2) & (o[..., 0] <= 1),
    "HalfCheetah": lambda o: o[..., 0].isfinite(),
    "Hopper": _hopper,
    "Humanoid": lambda o: _between(o[..., 0], 1, 2),
    "InvertedDoublePendulum": _double_pendulum,
    "InvertedPendulum": lambda o: o[..., 1].abs() <= 0.2,
    "Walker2d": lambda o: _between(o[..., 0], 0.8, 2) & _between(o[..., 1], -1, 1),
}
_ENDLESS = {"HalfCheetah"}


def _task(env: str | None) -> str:
    match = re.fullmatch(r"(\w+)-v[45]", env or "")
    return match[1] if match else ""


def termination_rule(env: str | None) -> Callable[[Tensor], Tensor] | None:
    """A function from next observations to whether the episode ends there, if the task is known."""
    alive = _ALIVE.get(_task(env))
    return None if alive is None else lambda o: ~(alive(o) & o.isfinite().all(-1))


def known_to_end(env: str | None) -> bool:
    return _task(env) in _ALIVE.keys() - _ENDLESS


def reference_scores(env: str | None) -> tuple[float, float] | None:
    return REFERENCE_SCORES.get(_task(env))


def normalised_score(episode_return: float | None, reference: tuple[float, float] | None) -> float | None:
    if episode_return is None or reference is None:
        return None
    return 100 * (episode_return - reference[0]) / (reference[1] - reference[0])
