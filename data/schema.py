"""What a dataset's columns mean. It follows the data into every model and policy trained on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Cameras:
    """A dataset's cameras, and the encoder that is to turn their frames into columns."""

    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    """Of each one's frames, as they were logged."""
    latents: int = 12
    encoder: str | None = None
    """The Hugging Face id of a frozen network whose features stand in for the pixels."""
    encoder_steps: int | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """Where things are, how far they moved since the last row, and how unlike the logs the frames look."""
        numbers = range(self.latents)
        return *(f"camera_{i}" for i in numbers), *(f"camera_speed_{i}" for i in numbers), "camera_strangeness"


@dataclass(frozen=True)
class Schema:
    observations: tuple[str, ...]
    """The names of one row's observation, before any history is stacked behind it."""
    actions: tuple[str, ...]
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    choices: tuple[int, ...] = ()
    """The values that a discrete action can take. Empty for continuous actions, which have bounds instead."""
    context: tuple[str, ...] = ()
    """Observations that no action can move."""
    history: int = 0
    """Past rows, each an observation and its action, that follow the current observation, newest first."""
    padding: tuple[float, ...] = ()
    """The encoded action that stands in history for rows before an episode began."""
    levels: tuple[tuple[float, ...], ...] = ()
    """Empty, or for each action the only values that it can take: none for one that can take any."""
    max_move: tuple[float, ...] = ()
    """Empty, or for each action the most that it may change in a step."""
    max_travel: tuple[float, ...] = ()
    """Empty, or for each action the most that it should change in a step on average."""
    limits: tuple[str, ...] = ()
    """Formulas that are true where the plant is safe."""
    cameras: Cameras | None = None
    """Their columns are among the observations."""

    @property
    def camera_columns(self) -> slice:
        names = self.cameras.columns if self.cameras else ()
        first = self.observations.index(names[0]) if names else len(self.observations)
        return slice(first, first + len(names))

    @property
    def latent_columns(self) -> tuple[slice, slice]:
        """Those of the cameras' latents, and of their speeds."""
        first, count = self.camera_columns.start, self.cameras.latents if self.cameras else 0
        return slice(first, first + count), slice(first + count, first + 2 * count)

    @property
    def vectors(self) -> tuple[str, ...]:
        """The observations that no camera gives."""
        return self.observations[: self.camera_columns.start] + self.observations[self.camera_columns.stop :]

    @property
    def discrete(self) -> bool:
        return bool(self.choices)

    @property
    def stepped(self) -> list[bool]:
        """Whether each action keeps to levels."""
        return [bool(own) for own in self.levels] or [False] * len(self.actions)

    @property
    def encoded_actions(self) -> list[str]:
        return [f"{self.actions[0]}={choice}" for choice in self.choices] or list(self.actions)

    @property
    def features(self) -> list[str]:
        """The names of everything that a policy sees."""
        row = [*self.observations, *self.encoded_actions]
        return [*self.observations, *(f"{name}[-{lag}]" for lag in range(1, self.history + 1) for name in row)]

    @property
    def carried(self) -> list[int]:
        """Where each history feature of the next state is found in this state's features followed by its action."""
        now, features, actions = len(self.observations), len(self.features), len(self.encoded_actions)
        return [*range(now), *range(features, features + actions), *range(now, features)][: features - now]

    @property
    def previous_actions(self) -> slice:
        """Where the last row's encoded action is among the features, given a history."""
        return slice(2 * len(self.observations), 2 * len(self.observations) + len(self.encoded_actions))

    @property
    def context_features(self) -> list[int]:
        """The positions of the context among the features, with its history."""
        lags = ["", *(f"[-{lag}]" for lag in range(1, self.history + 1))]
        names = {name + lag for name in self.context for lag in lags}
        return [position for position, name in enumerate(self.features) if name in names]

    def encode(self, actions: Array) -> Array:
        """Actions as networks take them: discrete ones become one-hot."""
        return (actions[..., None] == np.array(self.choices)).astype(np.float32) if self.discrete else actions
