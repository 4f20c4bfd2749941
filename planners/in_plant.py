"""What SAC in a model does differently, by default, where the model is a plant's."""

from typing import Any

from leadline.data.dataset import Dataset


def sac_in_plant(data: Dataset) -> dict[str, Any]:
    """A plant that never stops is learned almost wholly in the model, looking only a few responses ahead.

    Where episodes can end, an action may end one long after it has left the policy's sight. A critic cannot trace that,
    so the policy stays near the logged actions.
    """
    settings: dict[str, Any] = {} if data.schema.discrete else {"differences": True}
    if data.terminals.any():
        return settings | {"cloning": 1.0}
    return settings | {"real_share": 0.1, "cloning": 0.03, "discount": round(1 - 1 / (15 + 2 * data.schema.history), 3)}


def halting_in_plant(data: Dataset) -> dict[str, Any]:
    """A halt costs as much as the worst logged step for ever, so even rare ones would drown the critic's signal."""
    return sac_in_plant(data) | {"threshold": 4}
