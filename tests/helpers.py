"""Small made-up tasks and runs."""

import gymnasium
import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import leadline
from leadline.data.schema import Schema
from leadline.engine.branches import side_by_side
from leadline.engine.noise import Noise, draw, streams
from leadline.engine.population import plan
from leadline.engine.runtime import Runtime
from leadline.engine.tracing import trace
from leadline.jobs.methods import built_in
from leadline.policies.method import Setup

TINY = {"width": 16, "batch_size": 32}
TINY_ENSEMBLE = {"width": 32, "depth": 2, "members": 3, "elites": 2, "batch_size": 64, "figures": False}
ORACLE = {"device": "cpu", "precision": "float32", "compile": "off"}


class Slider(gymnasium.Env):
    """Push a point to 0 and keep it there. Its bounds are lopsided, and all of its rewards are negative."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, discrete=False):
        self.pushes = {4: -0.3, 5: 0.0, 6: 0.3} if discrete else None
        self.action_space = gymnasium.spaces.Discrete(3, start=4) if discrete else gymnasium.spaces.Box(2, 8, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return np.array([self.x, self.x**2], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.x = np.clip(self.x + (self.pushes[int(action)] if self.pushes else 0.1 * (action[0] - 5)), -1.5, 1.5)
        return np.array([self.x, self.x**2], np.float32), -abs(self.x), False, False, {}


gymnasium.register("Slider-v0", Slider, max_episode_steps=10)
gymnasium.register("DiscreteSlider-v0", Slider, max_episode_steps=10, kwargs={"discrete": True})


def play(env, behave, rows, seed=0):
    """The arrays of `behave(observation, rng)` acting in `env`."""
    rng, log = np.random.default_rng(seed), []
    observation, _ = env.reset(seed=seed)
    for _ in range(rows):
        action = behave(observation, rng)
        after, reward, terminal, timeout, _ = env.step(action)
        log.append((observation, action, reward, terminal, timeout, after))
        observation = env.reset()[0] if terminal or timeout else after
    keys = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
    return {key: np.array(column) for key, column in zip(keys, zip(*log, strict=True), strict=True)}


def slider_arrays(rows=1000, discrete=False, skill=0.0):
    """Random play, except for a share `skill` of steps that push the right way."""

    def behave(observation, rng):
        push = np.clip(-observation[0] / 0.3, -1, 1) if rng.random() < skill else rng.uniform(-1.5, 1.5)
        return 5 + round(float(np.clip(push, -1, 1))) if discrete else np.float32([5 + 3 * np.clip(push, -1, 1)])

    return play(gymnasium.make("DiscreteSlider-v0" if discrete else "Slider-v0"), behave, rows)


def slider_data(rows=1000, discrete=False, skill=0.0):
    return leadline.Dataset(**slider_arrays(rows, discrete, skill), action_type="discrete" if discrete else None)


def usable(method, discrete, wanted, **settings):
    """`settings`, and those of `wanted` that have an effect on this method."""
    method = built_in(method).changed(settings)
    names = method.hints().keys() - method.ignored_on(Schema(("x",), ("u",), choices=(0, 1) * discrete))
    return {name: value for name, value in wanted.items() if name in names} | settings


def small_trainer(method, discrete=False, runtime=None, seed=0, seeds=2, ensemble=None, sweep=None, **settings):
    config, data = built_in(method).changed(TINY | settings), slider_data(200, discrete)
    data = data.with_history(config.history) if config.history else data
    population = plan(config, seed, seeds, sweep or {})
    return Setup(population, data, data.schema, runtime or Runtime(), ensemble).trainer()


def check_same_state(found, expected, members=slice(None), **tolerance):
    """`members` picks from `found` those that `expected` has."""
    states = [trainer.training_step.state_dict() for trainer in (found, expected)]
    picked = {name: (tensor[members] if len(tensor) > 1 else tensor).cpu() for name, tensor in states[0].items()}
    torch.testing.assert_close(picked, states[1], **{"rtol": 1e-3, "atol": 1e-4} | tolerance)


def check_traced_step(trainer, oracle, compile=lambda graph: graph):
    """Trace a step on fake tensors, which fails on any read-back, and run it in branches beside the eager one."""
    generators = streams(trainer.seeds, "test", 0, trainer.device)
    blocks = [trainer.source.batches(0, 3, generators, trainer.running), *draw(generators, 3, trainer.scan.noise_used)]
    graph, used = trace(trainer.training_step, trainer.scan.state, [block[0] for block in blocks], trainer.runtime)
    run = side_by_side(graph, compile)
    with torch.no_grad():
        for inputs in zip(*blocks, strict=True):
            found = run(*[[*trainer.scan.state, *inputs][position] for position in used])
            expected = oracle.training_step(inputs[0], Noise(*inputs[1:]))
            torch.testing.assert_close(found[0], expected[0], rtol=1e-3, atol=1e-4)
    check_same_state(trainer, oracle)
    return graph


def events(folder):
    """A member's TensorBoard log, whole."""
    return EventAccumulator(str(folder), size_guidance={"scalars": 0, "histograms": 0}).Reload()


def curve(folder, tag):
    return np.array([event.value for event in events(folder).Scalars(tag)])
