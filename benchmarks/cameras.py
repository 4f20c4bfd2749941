"""The experiments of docs/cameras.md. Each prints its figures, and keeps its data and runs in --out for the next time.

python benchmarks/cameras.py pendulum strange pole goal variants --out runs/cameras
"""

import argparse
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

import leadline
from leadline.dynamics.diagnostics import auroc
from leadline.evaluation.simulator import recording_env

SEEDS = 3


def report(name, values):
    print(f"{name}: {np.round(values, 3).tolist()}", file=sys.__stdout__, flush=True)


def once(function, *arguments, out, **options):
    if not out.exists():
        began = time.process_time()
        function(*arguments, out=out, **options)
        report(f"CPU seconds for {out.name}", time.process_time() - began)
    return out


def returns(run, env, episodes=10):
    return [member["return"] for member in leadline.evaluate(run, env, episodes)["members"]]


def pendulum(out):
    data = once(leadline.collect, "Pendulum-v1", out=out / "pendulum.hdf5", rows=30_000, pixels=True)
    first = once(leadline.train, "mopo", data, out=out / "pendulum0")
    others = once(leadline.train, "mopo", data, out=out / "pendulum1", dynamics=first, seed=1, seeds=SEEDS - 1)
    report("Pendulum", returns(first, "Pendulum-v1") + returns(others, "Pendulum-v1"))


def pole(out):
    """The usual camera loses sight of the pole near the ends of the rail, so this one stands further back."""
    env, usual = "WholePole-v0", gymnasium.spec("InvertedPendulum-v5")
    gymnasium.register(
        env, usual.entry_point, max_episode_steps=1000, kwargs={"default_camera_config": {"distance": 3}}
    )
    data = once(leadline.collect, env, out=out / "pole.hdf5", policy="sac", replay=True, rows=15_000, pixels=True)
    for method in ("mopo", "bc"):
        run = once(leadline.train, method, data, out=out / f"pole-{method}-frames", seeds=SEEDS)
        report(f"{method}, of at most 1,000", returns(run, env, 5))


def reachers(out):
    data = once(leadline.collect, "Reacher-v5", out=out / "reacher.hdf5", rows=20_000, pixels=True)
    for seed in range(SEEDS):
        yield once(leadline.train, "cem", data, out=out / f"reacher{seed}", seed=seed, steps=1000)


def goal(out, trials=20):
    """The goal is a frame of the arm in a random pose. A trial is scored by where the fingertip is at its end."""
    env, rng = recording_env("Reacher-v5"), np.random.default_rng(0)
    arm = env.unwrapped
    for seed, run in enumerate(reachers(out)):
        planner, gaps = leadline.load_policy(run), []
        for trial in range(trials):
            env.reset(seed=1000 + trials * seed + trial)
            start, speeds = arm.data.qpos.copy(), arm.data.qvel.copy()
            arm.set_state(np.r_[rng.uniform([-np.pi, -2.5], [np.pi, 2.5]), start[2:]], speeds)
            controller, wanted = planner.with_goal(env.draw()).controller(), arm.get_body_com("fingertip").copy()
            arm.set_state(start, speeds)
            before = np.linalg.norm(arm.get_body_com("fingertip") - wanted)
            for _ in range(50):
                arm.step(controller.act(env.draw()))
            gaps.append(100 * np.r_[before, np.linalg.norm(arm.get_body_com("fingertip") - wanted)])
        report(f"Seed {seed}: within 3 cm, at the start and at the end", (np.array(gaps) < 3).mean(0))
        report(f"Seed {seed}: median cm, at the start and at the end", np.median(gaps, 0))


def strange(out, rows=300):
    """Reacher's camera turns by 3 degrees, or a green square of 4 by 4 of the 64 pixels appears."""
    env, frames = recording_env("Reacher-v5"), {"familiar": [], "moved camera": [], "new object": []}
    camera, rng = env.draw.mujoco.viewer.cam, np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (rows, 2))
    for row, action in enumerate(actions):
        if row % 50 == 0:
            env.reset(seed=5000 + row)
        frames["familiar"].append(frame := env.draw())
        camera.azimuth += 3
        frames["moved camera"].append(env.draw())
        camera.azimuth -= 3
        frames["new object"].append(frame := frame.copy())
        frame[48:56, 40:48] = 40, 160, 40
        env.unwrapped.step(action)
    for seed, run in enumerate(reachers(out)):
        model, doubts = leadline.load_dynamics(run), {}
        for name, each in frames.items():
            later = np.flatnonzero(np.arange(rows) % 50)
            now, before = np.array(each)[later], np.array(each)[later - 1]
            doubts[name] = model.predict(now, actions[later], "disagreement", before, actions[later - 1]).uncertainty
            figures = auroc(doubts["familiar"], doubts[name]), np.mean(doubts[name] > model.threshold("disagreement"))
            report(f"Seed {seed}, {name}: AUROC, share that would halt", figures)


class Rod(PendulumEnv):
    """A pendulum of some mass and gravity, drawn with NumPy."""

    def __init__(self, mass, gravity, render_mode=None):
        super().__init__(render_mode, gravity)
        self.m = mass

    def render(self):
        (y, x), angle = np.mgrid[32:-32:-1, -32:32], self.state[0]
        along = np.clip(y * np.cos(angle) - x * np.sin(angle), 0, 22)
        shade = np.clip(3 - np.hypot(y - along * np.cos(angle), x + along * np.sin(angle)), 0, 1)
        return (255 - shade[..., None] * [50, 180, 180]).astype(np.uint8)


def reward_error(run, logs, steps=10):
    """Of rewards imagined over some steps of other logs. Latents cannot be compared between encoders."""
    model, frames, actions = leadline.load_dynamics(run), logs["observations"], logs["actions"]
    rows, errors = np.flatnonzero(np.arange(len(frames)) % 20 == 1), []
    forecast = model.predict(frames[rows], actions[rows], previous=frames[rows - 1], applied=actions[rows - 1])
    for step in range(steps):
        errors.append(forecast.rewards - logs["rewards"][rows + step])
        forecast = model.predict(forecast.next_observations, actions[rows + step + 1])
    return np.sqrt(np.mean(np.square(errors)))


def variants(out, rows=1000):
    def logs(variant, rows, seed):
        path = out / f"rod{variant}-{rows}-{seed}.npz"
        return once(leadline.collect, f"Rod{variant}-v0", out=path, rows=rows, seed=seed, pixels=True)

    for variant, physics in enumerate([(1.1, 9), (0.7, 12), (1.3, 7), (1, 11), (0.8, 8)]):
        gymnasium.register(f"Rod{variant}-v0", lambda own=physics, **given: Rod(*own, **given), max_episode_steps=200)
    others = [logs(variant, 5000, 10 + variant) for variant in range(1, 5)]
    pretrained, test = once(leadline.train_dynamics, others, out=out / "rods", variants=True), np.load(logs(0, 4000, 9))
    for seed in range(SEEDS):
        for name, count, init in (("fine-tuned", rows, pretrained), ("from-nothing", 5 * rows, None)):
            data = logs(0, count, seed)
            run = once(leadline.train, "mopo", data, out=out / f"rod-{name}{seed}", seed=seed, init=init)
            report(f"Seed {seed}, {name}: error, return", [reward_error(run, test), *returns(run, "Rod0-v0", 20)])


if __name__ == "__main__":
    experiments = {each.__name__: each for each in (pendulum, pole, goal, strange, variants)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    with redirect_stdout(sys.stderr):
        for name in args.experiments:
            experiments[name](args.out)
