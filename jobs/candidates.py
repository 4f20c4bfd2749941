"""The policies that `auto` trains, and how it shares its time among them."""

import numpy as np

from leadline.data.dataset import Dataset
from leadline.dynamics.plant.roles import is_plant
from leadline.engine.loop import whole_blocks
from leadline.engine.record import Candidate
from leadline.jobs.methods import built_in
from leadline.planners.gradient import learnable

# The relative time that each part needs, for each of its members.
EFFORT = {
    "dynamics": 9, "judge": 8, "bc": 3, "clone": 1, "pid": 12, "gradient": 38, "iql": 4, "cql": 2, "morel": 8,
    "mopo": 7,
}  # fmt: skip
# In a plant's model SAC is rarely the pick, so it gets fewer updates.
MOST_STEPS, MOST_IN_A_PLANT = 12_000, 6_000


def candidates_for(data: Dataset, steps: int | None) -> dict[str, Candidate]:
    """Each method's settings and sweep, in the order in which they train. The first copies the logs."""
    usual = steps or whole_blocks(np.clip(2 * len(data), 4_000, MOST_STEPS))
    if is_plant(data) and not data.schema.discrete:
        own = ["clone", "pid", "gradient"] if any(learnable(data.schema)) else ["clone", "pid"]
        own = [name for name in own if built_in(name).history <= data.schema.history]
        most = {name: built_in(name).config.steps for name in own} | dict.fromkeys(("morel", "mopo"), MOST_IN_A_PLANT)
        searches = {"pid": {"rounds": min(built_in("pid").values()["rounds"], usual)}}
        return {name: Candidate({"steps": min(n, usual)} | searches.get(name, {}), {}) for name, n in most.items()}
    baseline = "cql" if data.schema.discrete else "iql"
    sweep: dict[str, list[float]] = {"conservatism": [0.1, 0.5]} if data.schema.discrete else {}
    half = steps or whole_blocks(usual / 2)
    # The clone stands in when nothing is better, so it keeps its full size.
    return {
        "bc": Candidate({"steps": half}, {}),
        baseline: Candidate({"steps": half, "width": 128}, sweep),
        "morel": Candidate({"steps": usual}, {}),
        "mopo": Candidate({"steps": usual}, {}),
    }
