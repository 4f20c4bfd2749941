"""Time one Leadline job, on the code that the commands run. `speed.py` calls this in a fresh process."""

import argparse
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from timing import random_arrays, serve

import leadline
from leadline.dynamics.fitting import scales
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.dynamics.gaussian.training import EnsembleJob
from leadline.engine.board import Board
from leadline.engine.population import plan
from leadline.engine.runtime import choose_runtime
from leadline.jobs.methods import built_in
from leadline.policies.method import Setup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", help="dynamics, rollouts, act, plan, or a method")
    parser.add_argument("--members", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1000, help="updates per timed call")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--discrete", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--compile", default="on")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--settings", type=json.loads, default={})
    args = parser.parse_args()

    arrays = random_arrays(args.rows, args.discrete)
    data = leadline.Dataset(**arrays, action_type="discrete" if args.discrete else "continuous")
    runtime = choose_runtime(args.device, args.precision, args.compile, 0)
    with tempfile.TemporaryDirectory() as scratch:
        if args.job == "act":
            return time_act(Path(scratch))
        if args.job == "plan":
            return time_plan(Path(scratch), runtime.device)
        if args.job == "dynamics":
            job = EnsembleJob(data, EnsembleConfig.preset(args.preset).changed(args.settings), 0, runtime)
            trainer = job.trainer(*scales(data), np.arange(len(data)))
            return serve(lambda: trainer.advance(args.steps), args.steps)

        method = "mopo" if args.job == "rollouts" else args.job
        config = built_in(method).with_preset(args.preset).changed(args.settings)
        ensemble = untrained_ensemble(Path(scratch), args.preset) if config.model_based else None
        trainer = Setup(plan(config, 0, args.members, {}), data, data.schema, runtime, ensemble).trainer()
        board, members = Board(Path(scratch), list(map(str, range(args.members))), 0), trainer.running

        def train() -> None:
            board.scalars(trainer.advance(args.steps), trainer.step, members)
            trainer.source.report(board, trainer.step, members)
            assert trainer.running == members, "a member diverged, which would flatter the rate"

        def imagine() -> None:
            trainer.source.imagine(0, members)
            trainer.source.imagination.latest.cpu()

        if args.job == "rollouts":
            serve(imagine, args.members * config.source.rollout_rows)
        else:
            serve(train, args.members * args.steps)
        board.close()


def untrained_ensemble(scratch: Path, preset: str):
    with redirect_stdout(None):
        data = leadline.Dataset(**random_arrays(1000))
        run = leadline.train_dynamics(data, scratch / "model", preset=preset, steps=1, device="cpu", figures=False)
    return leadline.load_dynamics(run)


def time_act(scratch: Path) -> None:
    data = leadline.Dataset(**random_arrays(1000))
    with redirect_stdout(None):
        policy = leadline.load_policy(leadline.train("sac", data, scratch / "run", steps=1, device="cpu"))
    serve(lambda: [policy.act(row) for row in data.observations], len(data))


def time_plan(scratch: Path, device: str) -> None:
    data = leadline.Dataset(**random_arrays(1000))
    with redirect_stdout(None):
        run = leadline.train("mppi", data, scratch / "run", steps=1, dynamics_steps=1, device="cpu")
    controller = leadline.load_policy(run).on(device).controller()
    serve(lambda: [controller.act(row) for row in data.observations[:200]], 200)


if __name__ == "__main__":
    main()
