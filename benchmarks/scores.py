"""Train methods over datasets and seeds, and print the final policies' scores as a Markdown table.

    python benchmarks/scores.py hopper.hdf5=Hopper-v5 walker2d-medium-v2 --methods mopo morel bc --out runs/scores

A dataset is DATA=ENV, or a D4RL name or Minari id alone, which brings its own environment. Run the same command again
to continue after an interruption. Each seed has its own ensemble, which its methods share. The curves are in
report.html in --out.
"""

import argparse
import json
import re
import sys
from contextlib import redirect_stdout
from functools import partial
from itertools import product
from pathlib import Path

import leadline
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import choose_device
from leadline.jobs.cluster import pool_at
from leadline.jobs.methods import choose_method
from leadline.reports.terminal import spread


def finish(folder: Path, name: str, start, datasets) -> None:
    if not RunFolder(folder).started:
        start(datasets[name], out=folder)
    elif not RunFolder(folder).finished:
        leadline.resume(folder, datasets[name])


def as_text(name: str) -> str:
    """In Markdown, and when pasted into a spreadsheet, a name stays a name."""
    return re.sub(r"[^\w .-]|^[- ]", lambda found: f"&#{ord(found[0])};", re.sub(r"^\s*[-=+@]", "\u200b\\g<0>", name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--methods", nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--preset", default="default", choices=["default", "paper"])
    parser.add_argument("--options", type=json.loads, default={}, help='more for leadline.train: {"steps": 10000}')
    parser.add_argument("--ray", help="a Ray cluster's address, or local: each run is one task")
    args = parser.parse_args()
    # Other options get other folders, so that a finished run is never mistaken for the one asked for.
    variant = ",".join(f"{name}={value}" for name, value in sorted(args.options.items())) or "defaults"

    datasets, rows, ensembles, runs = {}, [], {}, []
    for argument in args.datasets:
        source, env = (argument, "") if Path(argument).exists() or "=" not in argument else argument.rsplit("=", 1)
        data = datasets[source] = leadline.load_dataset(source)
        env, name = env or data.env, Path(source).stem if Path(source).exists() else source
        if env is None:
            raise SystemExit(f"{source} names no environment. Give it as {source}=ENV.")
        folder = args.out / f"{Path(name).name}-{data.fingerprint[:8]}" / args.preset
        rows.append((name, data, env, folder / env / variant))
        for seed, method in product(range(args.seeds), args.methods):
            shared = {"seed": seed, "preset": args.preset}
            options = {"env": env, **shared, **args.options}
            if choose_method(method).model_based:
                model = options["dynamics"] = folder / f"dynamics-{seed}"
                ensembles[model] = partial(finish, model, source, partial(leadline.train_dynamics, **shared))
            start = partial(leadline.train, method, **options)
            runs.append(partial(finish, rows[-1][-1] / f"{method}-{seed}", source, start))

    with redirect_stdout(sys.stderr), pool_at(args.ray, choose_device(args.options.get("device"))) as (pool, _):
        pool(datasets, list(ensembles.values()))
        pool(datasets, runs)
        leadline.report(args.out)

    print("| Dataset | The data | " + " | ".join(f"`{method}`" for method in args.methods) + " |")
    print("|---" * (2 + len(args.methods)) + "|")
    for name, data, env, folder in rows:
        low, high = data.reference_for(env) or (0, 100)  # With no reference, the score is the return itself.
        cells = [as_text(name), f"{100 * (data.returns.mean() - low) / (high - low):.1f}"]
        for method in args.methods:
            summaries = [RunFolder(folder / f"{method}-{seed}").read("summary.json") for seed in range(args.seeds)]
            members = [member for summary in summaries for member in summary["members"]]
            scores = [100 * (each["return"] - low) / (high - low) for each in members if not each["diverged"]]
            cells.append(spread(scores) + " (some diverged)" * (len(scores) < args.seeds))
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
