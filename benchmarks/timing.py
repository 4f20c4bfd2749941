"""What the timed programs share: the shapes, made-up data, and the way a rate is taken. Needs only NumPy."""

import json
import resource
import statistics
import time

import numpy as np

OBSERVATIONS, ACTIONS, BATCH, CHOICES = 17, 6, 256, 6
REPEATS = 5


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


def report(run, work: int, started: float, **extra: float) -> None:
    """Print one JSON line: the median rate of `run`, which does `work` units and returns when they are done.

    Its first call is a warm-up. Start-up is the time from `started` until that call ends, less a usual call.
    """
    ends = [time.time()]
    for _ in range(REPEATS):
        run()
        ends.append(time.time())
    seconds = statistics.median(np.diff(ends)[1:])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"rate": work / seconds, "start": ends[1] - seconds - started, "peak_gb": peak, **extra}))
