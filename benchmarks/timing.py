"""What the timed programs share: the shapes, made-up data, and the way a rate is taken. Needs only NumPy."""

import json
import resource
import sys
import time

import numpy as np

OBSERVATIONS, ACTIONS, BATCH, CHOICES = 17, 6, 256, 6
MARK = "timed:"


def random_arrays(rows: int, discrete: bool = False) -> dict[str, np.ndarray]:
    """Noise in HalfCheetah's shapes, in episodes of 1000 rows."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((rows + 1, OBSERVATIONS), np.float32)
    actions = rng.integers(CHOICES, size=rows) if discrete else 2 * rng.random((rows, ACTIONS), np.float32) - 1
    timeouts = np.zeros(rows, bool)
    timeouts[999::1000] = True
    return {
        "observations": states[:-1],
        "actions": actions,
        "rewards": rng.standard_normal(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": timeouts,
    }


def serve(run, work: int) -> None:
    """Time `run`, which does `work` units and returns when they are done: once to warm up, then once per input line.

    Programs are driven in turns, so that a change in the machine's speed falls on all of them alike.
    """
    while True:
        began = time.time()
        run()
        seconds, peak = time.time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        figures = {"rate": work / seconds, "seconds": seconds, "ended": began + seconds, "peak_gb": peak}
        print(MARK, json.dumps(figures), flush=True)
        if not sys.stdin.readline():
            return
