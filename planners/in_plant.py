"""What SAC in a model does differently, by default, where the model is a plant's."""

from typing import Any

from leadline.data.dataset import Dataset


def sac_in_plant(data: Dataset) -> dict[str, Any]:
    """The model is exact enough to learn almost wholly in, and the logs' gentle moves say little of brisk ones.

    Where nothing can end an episode, a critic need look only a few responses ahead. Beyond that it learns only noise.
    """
    settings: dict[str, Any] = {"real_share": 0.1, "cloning": 0.03}
    if not data.schema.discrete:
        settings["differences"] = True
    if not data.terminals.any():
        settings["discount"] = round(1 - 1 / (15 + 2 * data.schema.history), 3)
    return settings


def halting_in_plant(data: Dataset) -> dict[str, Any]:
    """A halt costs as much as the worst logged step for ever, so even rare ones would drown the critic's signal."""
    return sac_in_plant(data) | {"threshold": 4}
