"""Time Leadline beside its peers, in turns, at the same shapes, batch size and rollout load. Prints Markdown tables.

    python benchmarks/speed.py --peers ~/.cache/leadline/peers

A peer that is installed here runs as it is. Any other gets a virtual environment of its own under that folder.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
import venv
from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from timing import MARK

HERE = Path(__file__).parent
TURNS = 5
EQUAL_SIZES = {"width": 256, "depth": 2, "batch_size": 256}
CANDIDATES = {"samples": 10, "vae_width": 256}
# Our method and settings, then d3rlpy's, made to match. The rest are our defaults: LayerNorm, no delayed actor.
METHODS = {
    "bc": ({}, "BC", {}),
    "sac": ({}, "SAC", {}),
    "td3-bc": ({}, "TD3PlusBC", {}),
    "rebrac": ({}, "ReBRAC", {}),
    "iql": ({}, "IQL", {}),
    "awac": ({}, "AWAC", {}),
    "cql": ({"samples": 10}, "CQL", {"alpha_learning_rate": 0}),
    "bcq": (CANDIDATES, "BCQ", {"n_action_samples": 10}),
    "bear": (CANDIDATES, "BEAR", {"n_mmd_action_samples": 10, "warmup_steps": 0}),
    "bc --discrete": ({}, "DiscreteBC", {}),
    "sac --discrete": ({}, "DiscreteSAC", {}),
    "cql --discrete": ({}, "DiscreteCQL", {}),
    "bcq --discrete": ({}, "DiscreteBCQ", {}),
    "dqn --discrete": ({}, "DoubleDQN", {}),
}


class Timed:
    """A program that runs once to warm up, and once more on each `turn`."""

    def __init__(self, stack: ExitStack, command: list[str]) -> None:
        self.began, self.turns, pipe = time.time(), [], subprocess.PIPE
        self.process = stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1))

    def warm_up(self) -> None:
        self.first_call = self._read()["ended"] - self.began

    def _read(self) -> dict[str, float]:
        for line in self.process.stdout:
            if line.startswith(MARK):
                return json.loads(line.removeprefix(MARK))
        raise SystemExit(f"This failed: {self.process.args}")

    def turn(self) -> None:
        self.process.stdin.write("\n")
        self.turns.append(self._read())

    def median(self, key: str = "rate") -> float:
        return statistics.median(turn[key] for turn in self.turns)

    @property
    def cells(self) -> list[str]:
        """Rate; time from launch until the first update; peak host memory."""
        start = self.first_call - self.median("seconds")
        return [f"{self.median():,.0f}", f"{start:.1f} s", f"{self.turns[-1]['peak_gb']:.2f} GB"]


def in_turns(*commands: list[str], start_together: bool = False) -> list[Timed]:
    """Only one program runs during any turn."""
    with ExitStack() as stack:
        programs = []
        for command in commands:
            programs.append(Timed(stack, command))
            if not start_together:
                programs[-1].warm_up()
        for program in programs if start_together else ():
            program.warm_up()
        for _ in range(TURNS):
            for program in programs:
                program.turn()
    return programs


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


class Benchmark:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.cuda = args, args.device != "cpu"

    def python(self, peer: str, *installs: str) -> str:
        if find_spec(peer) and (peer != "jax" or find_spec("optax")):
            return sys.executable
        folder = self.args.peers.expanduser() / peer
        if not (folder / "ready").exists():
            venv.create(folder, with_pip=True)
            subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *installs], check=True)
            (folder / "ready").touch()
        return str(folder / "bin/python")

    def ours(self, job: str, settings: dict[str, int] | None = None) -> list[str]:
        options = f"--device {self.args.device} --compile {self.args.compile} --precision {self.args.precision} {job}"
        return [
            sys.executable,
            str(HERE / "time_leadline.py"),
            *options.split(),
            "--settings",
            json.dumps(settings or {}),
        ]

    def jax(self, job: str) -> list[str]:
        python = self.python("jax", "jax[cuda12]" if self.cuda else "jax", "optax")
        return [
            "env",
            f"JAX_PLATFORMS={'cuda' if self.cuda else 'cpu'}",
            python,
            str(HERE / "jax_mopo.py"),
            *job.split(),
            *("--products", self.args.jax_products),
        ]

    def d3rlpy(self, algorithm: str, settings: dict[str, int], steps: int) -> list[str]:
        python = self.python("d3rlpy", f"torch=={version('torch').split('+')[0]}", "d3rlpy")
        options = f"{algorithm} --steps {steps} --device {self.args.device}"
        return [python, str(HERE / "time_d3rlpy.py"), *options.split(), "--settings", json.dumps(settings)]

    def against_jax(self) -> None:
        steps, members = (1000, 32) if self.cuda else (200, 4)
        heading("Per second", "Leadline", "start", "memory", "JAX", "start", "memory", "ratio")
        jobs = {
            "SAC updates": f"sac --steps {steps}",
            f"SAC updates, {members} members": f"sac --members {members} --steps {steps if self.cuda else 50}",
            "MOPO updates, with rollouts": "mopo --steps 1000",
            "Imagined rows": "rollouts --steps 1000",
            "Ensemble steps": f"dynamics --steps {steps}",
        }
        jobs = {title: job for title, job in jobs.items() if not self.args.jobs or job.split()[0] in self.args.jobs}
        pairs = [(self.ours(job), self.jax(job)) for job in jobs.values()]
        if self.args.start_together:
            programs = in_turns(*chain(*pairs), start_together=True)
            timed = zip(programs[::2], programs[1::2], strict=True)
        else:
            timed = (in_turns(*pair) for pair in pairs)
        for title, (ours, theirs) in zip(jobs, timed, strict=True):
            row(title, *ours.cells, *theirs.cells, f"{ours.median() / theirs.median():.2f}")

    def against_d3rlpy(self) -> None:
        heading("Updates per second", "Leadline", "d3rlpy", "ratio")
        for job, (settings, algorithm, peer_settings) in METHODS.items():
            if self.args.methods and job.replace(" --", "-") not in self.args.methods:
                continue
            steps = (1000 if self.cuda else 200) // (4 if settings else 1)
            ours, theirs = in_turns(
                self.ours(f"{job} --preset default --rows 100000 --steps {steps}", EQUAL_SIZES | settings),
                self.d3rlpy(algorithm, peer_settings, steps // 5),
            )
            row(job, f"{ours.median():,.0f}", f"{theirs.median():,.0f}", f"{ours.median() / theirs.median():.1f}")

    def scaling(self) -> None:
        heading("MOPO on", "updates per second", "start", "memory")
        sizes = 1_000_000, 10_000_000
        programs = in_turns(*(self.ours(f"mopo --preset default --steps 400 --rows {rows}") for rows in sizes))
        for rows, program in zip(sizes, programs, strict=True):
            row(f"{rows:,} rows ({rows * 98e-9:.2f} GB of arrays)", *program.cells)

    def latency(self) -> None:
        heading("Latency", "median")
        row("policy.act on one row", f"{1e6 / in_turns(self.ours('act'))[0].median():.0f} microseconds")
        row("mppi, for each action", f"{1e3 / in_turns(self.ours('plan'))[0].median():.1f} ms")
        seconds = []
        for _ in range(TURNS):
            began = time.time()
            subprocess.run([sys.executable, "-m", "leadline", "--help"], check=True, capture_output=True)
            seconds.append(time.time() - began)
        row("leadline --help", f"{statistics.median(seconds):.2f} s")


def main() -> None:
    parts = ["against_jax", "against_d3rlpy", "scaling", "latency"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peers", type=Path, default=Path("~/.cache/leadline/peers"))
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--methods", nargs="+", help="those to time against d3rlpy, such as iql or bc-discrete")
    parser.add_argument("--jobs", nargs="+", choices=["sac", "mopo", "rollouts", "dynamics"], help="against JAX")
    parser.add_argument("--jax-products", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--compile", default="on", choices=["on", "triton"])
    parser.add_argument("--precision", default="auto", choices=["auto", "float32", "tf32", "bfloat16"])
    parser.add_argument("--start-together", action="store_true", help="quicker with many cores, but slows each start")
    benchmark = Benchmark(parser.parse_args())
    for part in benchmark.args.only:
        getattr(benchmark, part)()


if __name__ == "__main__":
    main()
