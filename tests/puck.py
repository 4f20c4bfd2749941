"""A puck that slides on a table, drawn with NumPy. The action is its velocity, and the reward is for the middle."""

import gymnasium
import numpy as np

SIDE, STEP, LENGTH = 40, 0.2, 20


def drawn(places):
    """uint8 frames of pucks at these places, each from -1 to 1."""
    grid = np.linspace(-1.5, 1.5, SIDE)
    x, y = (np.asarray(places)[..., axis, None, None] for axis in (0, 1))
    shade = np.exp(-((grid - x) ** 2 + (grid[:, None] - y) ** 2) / 0.15)
    return (40 + shade[..., None] * np.array([200, 100, 0])).round().astype(np.uint8)


class Puck(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.place, {}

    def step(self, action):
        self.place = np.clip(self.place + STEP * action, -1, 1)
        return self.place, -float(np.linalg.norm(self.place)), False, False, {}

    def render(self):
        return drawn(self.place)


def watched():
    """The same, with frames for its observations."""
    return gymnasium.wrappers.AddRenderObservation(Puck("rgb_array"))


gymnasium.register("Puck-v0", Puck, max_episode_steps=LENGTH)
gymnasium.register("WatchedPuck-v0", watched, max_episode_steps=LENGTH)


def puck_arrays(episodes=6, seed=0):
    """Random play. `places` and `frames` have each episode's last state too."""
    rng = np.random.default_rng(seed)
    actions, places = rng.uniform(-1, 1, (episodes, LENGTH, 2)), [rng.uniform(-1, 1, (episodes, 2))]
    for step in range(LENGTH):
        places.append(np.clip(places[-1] + STEP * actions[:, step], -1, 1))
    places = np.stack(places, 1).astype(np.float32)
    rewards = -np.linalg.norm(places[:, 1:], axis=-1)
    return {"places": places, "frames": drawn(places), "actions": actions.astype(np.float32), "rewards": rewards}


def flat(arrays):
    """As D4RL lays them out, with frames for observations and the places as `state`."""
    rows = {"observations": arrays["frames"][:, :-1], "state": arrays["places"][:, :-1]}
    rows |= {key: arrays[key] for key in ("actions", "rewards")}
    rows = {key: values.reshape(-1, *values.shape[2:]) for key, values in rows.items()}
    return rows | {"timeouts": np.arange(len(rows["actions"])) % LENGTH == LENGTH - 1}
