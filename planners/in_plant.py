"""What SAC in a model does differently, by default, where the model is a plant's."""

from typing import Any

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.engine.spaces import ActionSpace

# Where episodes can end, straying from the logged actions by their own spread costs this share of a state's value.
STRAYING = 0.3


def sac_in_plant(data: Dataset) -> dict[str, Any]:
    """A plant that never stops is learned almost wholly in the model, looking only a few responses ahead.

    Where episodes can end, an action may end one long after it has left the policy's sight. A critic cannot trace that,
    so the policy stays near the logged actions. The logs' own disturbances are replayed, and need no jolts beside them.
    """
    settings: dict[str, Any] = {"steps": 20_000, "jolt": 0, "penalty": 1, "ceiling": False}
    if not data.schema.discrete:
        # The usual target for entropy is far more noise than a loop's actions have, and would move their mean.
        settings |= {"differences": True, "temperature": 0.002, "temperature_rate": 0}
    if not data.terminals.any():
        discount = round(1 - 1 / (15 + 2 * data.schema.history), 3)
        return settings | {"real_share": 0.1, "cloning": 0.03, "discount": discount}
    actions = ActionSpace.of(data.schema).scale.apply(data.schema.encode(evenly(data.actions)))
    spread = max(float(actions.std(0).mean()), 0.01)
    return settings | {"cloning": round(STRAYING / spread**2, 2), "temperature": round(0.003 * spread, 5)}


def halting_in_plant(data: Dataset) -> dict[str, Any]:
    """A halt costs as much as the worst logged step for ever, so even rare ones would drown the critic's signal."""
    return sac_in_plant(data) | {"threshold": 10, "hazard": 0}
