"""Train methods over datasets and seeds, and print the final policies' scores as a Markdown table.

    python benchmarks/scores.py hopper.hdf5=Hopper-v5 walker2d-medium-v2 --methods mopo morel bc --out runs/scores

A dataset is DATA=ENV, or a D4RL name or Minari id alone, which brings its own environment. Run the same command again
to continue after an interruption. Each dataset's ensemble is trained once. TensorBoard on --out shows the curves.
"""

import argparse
import json
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import leadline
from leadline.scripts.methods import config_class
from leadline.scripts.results import spread


def finished(folder: Path, start):
    return leadline.resume(folder) if (folder / "config.json").exists() else start(out=folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--methods", nargs="+", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--preset", default="default", choices=["default", "paper"])
    parser.add_argument("--options", type=json.loads, default={}, help='more for leadline.train: {"steps": 10000}')
    args = parser.parse_args()
    # Other options get other folders, so that a finished run is never mistaken for the one asked for.
    variant = ",".join([f"seeds={args.seeds}", *(f"{name}={value}" for name, value in sorted(args.options.items()))])

    print("| Dataset | The data | " + " | ".join(f"`{method}`" for method in args.methods) + " |")
    print("|---" * (2 + len(args.methods)) + "|")
    for argument in args.datasets:
        source, _, env = argument.partition("=")
        data = leadline.load_dataset(source)
        env, name = env or data.env, Path(source).stem if Path(source).exists() else source
        if env is None:
            raise SystemExit(f"{source} names no environment. Give it as {source}=ENV.")
        low, high = data.reference_for(env) or (0, 100)  # With no reference, the score is the return itself.
        folder, cells = args.out / f"{Path(name).name}-{data.fingerprint[:8]}" / args.preset, []
        with redirect_stdout(sys.stderr):
            for method in args.methods:
                options = {"env": env, "seeds": args.seeds, "preset": args.preset, **args.options}
                if config_class(method)().model_based:
                    start = partial(leadline.train_dynamics, data, preset=args.preset)
                    options["dynamics"] = finished(folder / "dynamics", start)
                run = finished(folder / env / variant / method, partial(leadline.train, method, data, **options))
                scores = [100 * (m["return"] - low) / (high - low) for m in run.members if not m["diverged"]]
                cells.append(spread(scores) + " (some diverged)" * (len(scores) < args.seeds))
        print(f"| {name} | {100 * (data.returns.mean() - low) / (high - low):.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
