"""Time a whole command from a cold start, by phase, beside an earlier version. Prints a Markdown table.

    python benchmarks/answer.py --out runs/answer --against 3d1626d -- auto hopper.hdf5 --env Hopper-v5 --minutes 600

Each run is a fresh process with nothing compiled. CPU time includes the compiler's. The versions take turns, each turn
has another seed, and the figures are medians. The runs stay in --out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).resolve().parent.parent


def install(commit: str, site: Path) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", str(site)]
    exact = subprocess.check_output(["git", "rev-parse", commit], cwd=CHECKOUT, text=True).strip()
    subprocess.run([*pip, f"git+{CHECKOUT.as_uri()}@{exact}"], check=True)


def timed(command: list[str], site: Path, run: Path, seed: int) -> dict[str, float]:
    with TemporaryDirectory() as cache, run.with_suffix(".log").open("w") as log:
        variables = os.environ | {"PYTHONPATH": str(site), "TMPDIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        arguments = [sys.executable, "-m", "leadline", *command, "--out", str(run), "--seed", str(seed)]
        before, began = os.times(), time.monotonic()
        subprocess.run(arguments, env=variables, stdout=log, stderr=log, check=True)
        after, seconds = os.times(), time.monotonic() - began
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    parts = sorted(run.glob("*/summary.json"), key=lambda path: path.stat().st_mtime)
    phases = {path.parent.name: json.loads(path.read_text())["seconds"] for path in parts}
    # Two processes may each be training a part, so the time in them is that of their union.
    in_parts, until = 0.0, 0.0
    for start, end in sorted((path.stat().st_mtime - phases[path.parent.name], path.stat().st_mtime) for path in parts):
        in_parts, until = in_parts + max(0, end - max(start, until)), max(until, end)
    figures = {"CPU seconds": cpu, "Seconds": seconds} | phases | {"the rest": seconds - in_parts}

    summary = json.loads((run / "summary.json").read_text())
    if (picked := summary.get("selected", 0)) is not None and summary["members"][picked].get("return") is not None:
        figures["True return"] = summary["members"][picked]["return"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--commit", default="HEAD")
    parser.add_argument("--against", nargs="*", default=[], help="earlier commits")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("command", nargs="+", help="what follows `leadline`, less --out and --seed")
    args = parser.parse_args()

    sites = {commit: args.out.resolve() / commit / "site" for commit in [args.commit, *args.against]}
    for commit, site in sites.items():
        install(commit, site)
    turns = {commit: [] for commit in sites}
    for seed in range(args.turns):
        for commit, site in sites.items():
            turns[commit].append(timed(args.command, site, site.with_name(f"seed-{seed}"), seed))

    print("| | " + " | ".join(turns) + " |\n" + "|---" * (1 + len(turns)) + "|")
    for name in dict.fromkeys(name for own in turns.values() for figures in own for name in figures):
        columns = ([figures[name] for figures in own if name in figures] for own in turns.values())
        print(f"| {name} | " + " | ".join(f"{statistics.median(x):,.0f}" if x else "" for x in columns) + " |")


if __name__ == "__main__":
    main()
