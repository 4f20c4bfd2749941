"""Time one d3rlpy algorithm: the sampling and updating of its `fit` loop, with no logging. `speed.py` drives it."""

import argparse
import json

import d3rlpy
import torch
from timing import BATCH, random_arrays, serve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("algorithm", help="a config class's name, such as SAC")
    parser.add_argument("--settings", type=json.loads, default={})
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    torch.set_float32_matmul_precision("highest" if args.device == "cpu" else "high")
    arrays = random_arrays(100_000, discrete=args.algorithm.startswith(("Discrete", "Double")))
    data = d3rlpy.dataset.MDPDataset(**arrays)
    # compile_graph is its fastest setting. It takes effect on CUDA only.
    config = getattr(d3rlpy.algos, f"{args.algorithm}Config")(batch_size=BATCH, compile_graph=True, **args.settings)
    algorithm = config.create("cuda:0" if args.device == "cuda" else args.device)
    algorithm.build_with_dataset(data)
    serve(lambda: [algorithm.update(data.sample_transition_batch(BATCH)) for _ in range(args.steps)], args.steps)


if __name__ == "__main__":
    main()
