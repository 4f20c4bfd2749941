"""The policies that `auto` trains, and how it shares its time among them."""

import numpy as np

from leadline.data.dataset import Dataset
from leadline.engine.loop import whole_blocks
from leadline.engine.record import Candidate

CLONE = "bc"
# The relative time that each part needs, in the order in which they run.
EFFORT = {"dynamics": 7, "judge": 5, CLONE: 2, "iql": 4, "cql": 4, "morel": 7, "mopo": 20, "verdicts": 3}


def candidates_for(data: Dataset, steps: int | None) -> dict[str, Candidate]:
    """Each method's settings and sweep: the clone, a model-free baseline, and both forms of pessimism."""
    baseline = {"cql": {"conservatism": [0.1, 0.5]}} if data.schema.discrete else {"iql": {"expectile": [0.7, 0.9]}}
    sweeps: dict[str, dict[str, list[float]]] = {
        CLONE: {},
        **baseline,
        "morel": {"discount": [0.99, 0.997]},
        "mopo": {"penalty": [0.5, 1, 2], "cloning": [0.02, 0.06]},
    }
    steps = steps or whole_blocks(np.clip(2 * len(data), 4_000, 20_000))
    # The clone is what is picked when in doubt, so it keeps its full size.
    return {
        method: Candidate({"steps": steps} | ({} if method == CLONE else {"width": 128}), sweep)
        for method, sweep in sweeps.items()
    }
