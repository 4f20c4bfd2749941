"""Frames from a Gymnasium environment: to record them, or to show a policy what its encoder makes of them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from leadline.console import say
from leadline.data.dataset import Dataset
from leadline.data.footage import OBSERVATIONS, Footage
from leadline.data.frames import SIZE, Reel
from leadline.data.schema import Array, Cameras, Schema
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.sight import Sight
from leadline.errors import InputError

Env = gymnasium.Env[Any, Any]
Stepped = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]
# MuJoCo draws at twice the size. Shrinking that smooths edges, and so shows moves of less than a pixel.
MUJOCO_ARGUMENTS = {"width": 2 * SIZE, "height": 2 * SIZE}
WITHOUT_A_SCREEN = {"MUJOCO_GL": "egl", "SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}


def _is_frame(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) > 1


def observes_frames(space: spaces.Space[Any]) -> bool:
    return _is_frame(space) or (isinstance(space, spaces.Dict) and any(map(_is_frame, space.values())))


class Renderer:
    """Draws an environment that was made with `render_mode="rgb_array"`."""

    def __init__(self, env: Env) -> None:
        self.env, self.mujoco = env, getattr(env.unwrapped, "mujoco_renderer", None)
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            for name, value in WITHOUT_A_SCREEN.items():
                os.environ.setdefault(name, value)
        if self.mujoco is not None:
            with suppress(ImportError):  # PyTorch imports it when compiling, and it crashes if Mesa's LLVM came first.
                import triton  # noqa: F401
            model = self.mujoco.model  # Without a GPU, these three take nine tenths of the time.
            model.vis.quality.offsamples, model.light_castshadow[:], model.mat_reflectance[:] = 0, 0, 0
        env.reset(seed=0)  # MuJoCo aims its camera at the first state that it draws, so that must always be the same.
        try:
            drawn = env.render()
        except Exception as error:  # Each renderer and driver raises errors of its own.
            raise InputError(
                f"The environment cannot be drawn ({error}). Classic control needs the `cameras` extra, and MuJoCo "
                "needs EGL or, with MUJOCO_GL=osmesa, OSMesa."
            ) from error
        if not isinstance(drawn, np.ndarray):
            raise InputError("The environment draws no frames: it needs the render mode rgb_array.")

    def __call__(self) -> Array:
        if self.mujoco is not None:
            self.mujoco.viewer.make_context_current()  # Each environment that is open has its own.
        return np.asarray(self.env.render())


class Recording(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps the frame before each step. Whoever plays it sees the usual observations."""

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        own = _is_frame(env.unwrapped.observation_space)
        self.draw = None if own else Renderer(env)
        self.reel, self.recording = Reel(), True
        self.observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.observation, info = self.env.reset(seed=seed, options=options)
        return self.observation, info

    def step(self, action: Any) -> Stepped:
        if self.recording:
            frame = self.draw() if self.draw else self.observation.reshape(self.unwrapped.observation_space.shape)
            self.reel.add(OBSERVATIONS, [frame[None]])
        stepped = self.env.step(action)
        self.observation = stepped[0]
        return stepped

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.recording = False
        yield
        self.recording = True

    def instead_of_states(self, played: Dataset) -> Dataset:
        """`played` is all that was recorded, in order."""
        schema = played.schema
        return Dataset(
            np.empty((len(played), 0)),
            *(played.actions, played.rewards, played.terminals, played.timeouts),
            images=Footage(self.reel, np.arange(len(played))[:, None], None),
            action_log_probs=played.action_log_probs,
            action_type="continuous",
            action_choices=schema.choices or None,
            action_bounds=(schema.low, schema.high) if played.bounds_given else None,
            repair=False,
        )


class Filmed(gymnasium.ObservationWrapper[Any, Any, Any]):
    """Observes what a dataset with cameras holds: a frame for each camera, and any vectors.

    Frames are the environment's own observations if it has such, and otherwise what it draws.
    """

    def __init__(self, env: Env, schema: Schema, cameras: Cameras) -> None:
        super().__init__(env)
        space, self.names, self.vectors = env.observation_space, cameras.names, bool(schema.vectors)
        self.draw = None if observes_frames(space) else Renderer(env)
        self.rest: spaces.Space[Any] = space
        if self.draw is None and isinstance(space, spaces.Dict):
            offered = [key for key, part in space.items() if _is_frame(part)]
            self.rest = spaces.Dict([(key, part) for key, part in space.items() if key not in offered])
        else:
            offered, self.rest = list(self.names[:1]), space if self.draw else spaces.Dict()
        width = spaces.flatdim(self.rest) if self.rest != spaces.Dict() else 0
        if not set(self.names) <= set(offered) or len(schema.vectors) not in (0, width):
            raise InputError(
                f"The environment offers the cameras {offered} and {width} other observations, but the data has "
                f"{list(self.names)} and {len(schema.vectors)}. Name the environment that it came from."
            )

    def observation(self, observation: Any) -> dict[str, Any]:
        if self.draw is not None:
            row = {self.names[0]: self.draw()}
        elif isinstance(observation, dict):
            row = {name: observation[name] for name in self.names}
        else:
            row = {self.names[0]: observation}
        return row | ({"vectors": spaces.flatten(self.rest, observation)} if self.vectors else {})


class Seeing(gymnasium.ObservationWrapper[Any, Any, Any]):
    """A `Filmed` environment as the vectors that a policy was trained on."""

    def __init__(self, env: Env, schema: Schema, encoder: Encoder | None) -> None:
        """With no encoder, it can only be looked over."""
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(schema.observations),), np.float64)
        self.schema, self.encoder = schema, encoder
        self.steps = self.strange_steps = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        assert self.encoder is not None
        self.sight = Sight(self.encoder, self.schema)
        return super().reset(seed=seed, options=options)

    def observation(self, observation: Any) -> Array:
        row = self.sight.next_row(observation)
        self.steps += 1
        self.strange_steps += bool(row[self.schema.camera_columns][-1])
        return row


def warn_if_strange(envs: list[Env]) -> None:
    seeing = [env for env in envs if isinstance(env, Seeing)]
    strange, steps = sum(env.strange_steps for env in seeing), sum(env.steps for env in seeing)
    if strange > steps / 2:
        say(f"Warning: {strange / steps:.0%} of the environment's frames look unlike the logs'. Is its camera theirs?")
