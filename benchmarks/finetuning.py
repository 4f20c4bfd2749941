"""Measure pretraining and online fine-tuning against learning from nothing. Prints Markdown tables.

    python benchmarks/finetuning.py sac online variants a3c --logs halfcheetah-medium-replay.npz --out runs/finetuning

`online` needs `--logs` of HalfCheetah, and `variants` is logged by the first policy of `sac`. Run the same command
again to continue after an interruption.
"""

import argparse
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import leadline
from leadline.engine.run_folder import RunFolder
from leadline.reports.terminal import spread

ENV = "HalfCheetah-v4"
# As wide and as quick as the networks of mopo.
SAC = {"method": "sac", "steps": 100_000, "width": 128, "actor_rate": 1e-3, "critic_rate": 1e-3}
# What multiplies each robot's masses, its motors' strength and its joints' damping. The last robot is the new one.
ROBOTS = [(0.7, 1.0, 0.8), (1.4, 1.2, 1.0), (1.0, 0.7, 1.3), (0.9, 1.3, 1.4), (1.25, 0.85, 0.75)]
PRETRAINING_ROWS, NEW_ROWS, POLICY_UPDATES = 10_000, 1_000, 6_000


def robot(mass: float, strength: float, damping: float) -> gymnasium.Env:
    env = gymnasium.make(ENV).unwrapped
    env.model.body_mass[:] *= mass
    env.model.body_inertia[:] *= mass
    env.model.actuator_gear[:] *= strength
    env.model.dof_damping[:] *= damping
    return env


def done(folder: Path, start) -> dict:
    """The summary of a run that is started, continued or only read."""
    if not RunFolder(folder).started:
        start(out=folder)
    elif not RunFolder(folder).finished:
        leadline.resume(folder)
    return RunFolder(folder).read("summary.json")


def from_nothing(args: argparse.Namespace, seed: int) -> dict:
    run = done(args.out / f"sac-{seed}", partial(leadline.online, ENV, seed=seed, **SAC))
    return {"SAC from nothing, 100,000 steps": run["members"][0]["score"]}


def online(args: argparse.Namespace, seed: int) -> dict:
    done(offline := args.out / "offline", partial(leadline.train, "mopo", args.logs, env=ENV))
    run = done(args.out / f"online-{seed}", partial(leadline.online, ENV, init=offline, seed=seed))
    scores = np.array([point["score"] for point in run["curve"]])
    dip = (np.maximum.accumulate(scores) - scores).max()
    return {"mopo, offline": scores[0], "after 20,000 steps": scores[-1], "deepest fall from its best so far": dip}


def logs(args: argparse.Namespace, number: int, rows: int, seed: int) -> list[Path]:
    """Half are random play, and half are SAC's, which learned on the stock robot."""
    files = [args.out / f"robot{number}-{rows}-{seed}-{half}.npz" for half in range(2)]
    for file, policy in zip(files, ("random", args.out / "sac-0"), strict=True):
        if not file.exists():
            leadline.collect(f"Robot{number}-v0", file, policy, rows // 2, seed=100 * number + seed)
    return files


def variants(args: argparse.Namespace, seed: int) -> dict:
    new, found = len(ROBOTS) - 1, {}
    others = [logs(args, number, PRETRAINING_ROWS, 0) for number in range(new)]
    fit = partial(leadline.train_dynamics, figures=False)
    done(pretrained := args.out / "pretrained", partial(fit, others, variants=True))
    test = leadline.load_dataset(logs(args, new, 10_000, 99))
    changes = np.c_[test.next_observations - test.observations, test.rewards]
    for name, times, init in (("fine-tuned", 1, pretrained), ("from nothing", 5, None)):
        data, folder = logs(args, new, times * NEW_ROWS, seed), args.out / f"{name}-{times}-{seed}".replace(" ", "-")
        done(folder / "model", partial(fit, data, init=init, seed=seed))
        guess = leadline.load_dynamics(folder / "model").predict(test.observations, test.actions)
        errors = (np.c_[guess.next_observations - test.observations, guess.rewards] - changes) / changes.std(0)
        mopo = partial(leadline.train, "mopo", data, dynamics=folder / "model", env=f"Robot{new}-v0", seed=seed)
        mopo = partial(mopo, steps=POLICY_UPDATES)
        found[f"{name}, {times * NEW_ROWS:,} rows: error"] = np.sqrt(np.mean(errors**2))
        found[f"{name}, {times * NEW_ROWS:,} rows: return"] = done(folder / "mopo", mopo)["members"][0]["return"]
    return found


def a3c(args: argparse.Namespace, seed: int) -> dict:
    options = {"steps": 80_000, "seed": seed, "checks": 4, "episodes": 20}
    run = done(args.out / f"a3c-{seed}", partial(leadline.online, "CartPole-v1", method="a3c", **options))
    return {"a3c on CartPole": run["members"][0]["return"]}


def main() -> None:
    experiments = {"sac": from_nothing, "online": online, "variants": variants, "a3c": a3c}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiments", nargs="+", choices=experiments)
    parser.add_argument("--logs", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    for number, changes in enumerate(ROBOTS):
        gymnasium.register(f"Robot{number}-v0", partial(robot, *changes), max_episode_steps=1000)

    print("| | Mean ± standard deviation | Each seed |\n|---|---|---|")
    for name in args.experiments:
        with redirect_stdout(sys.stderr):
            results = [experiments[name](args, seed) for seed in args.seeds]
        for row in results[0]:
            values = [float(each[row]) for each in results]
            print(f"| {row} | {spread(values)} | {', '.join(f'{value:.4g}' for value in values)} |", flush=True)


if __name__ == "__main__":
    main()
