"""`leadline.tune`."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from leadline.console import figure, show
from leadline.data.dataset import Dataset
from leadline.engine.population import check_seeds
from leadline.errors import InputError
from leadline.evaluation.judging import Judging
from leadline.evaluation.logs import Episodes
from leadline.evaluation.targets import Acts, TargetPolicy
from leadline.jobs.additions import FURTHER, Limits, with_additions
from leadline.jobs.judges import fresh_judge, fresh_model
from leadline.jobs.prepare import checked_data
from leadline.jobs.retuning import retune
from leadline.jobs.seeing import seen_by
from leadline.reports.terminal import show_verdicts


def tune(
    controller: Callable[..., Acts],
    data: str | Path | Dataset,
    parameters: Mapping[str, float | tuple[float, float]],
    limit: Limits = (),
    travel: float = FURTHER,
    horizon: int | None = None,
    rounds: int = 12,
    seed: int = 0,
    device: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Tune a controller of your own in a model of the logs, and judge the result in another.

    Args:
        controller: Called with the parameters by name, it gives an object with `act`, and `reset` if it has a memory.
        data: The logs.
        parameters: For each, its lowest and highest value, or its present one, which is then scaled up and down.
        limit: A formula that is true where the plant is safe. There may be several.
        travel: How many times as far as the logs did it may move each actuator in all.
        horizon: Steps over which returns are compared. By default, those of a whole logged episode.
        rounds: Rounds of the search.
        seed: Decides the models and the search.
        device: Where the models train.
        options: Fields of `Reading`.

    Returns:
        What `evaluate` gives for the tuned controller, and its `parameters`.
    """
    check_seeds(seed)
    for name, value in parameters.items():
        given = np.ravel(value)
        is_numbers = given.dtype.kind in "iuf" and all(map(math.isfinite, given))
        if not is_numbers or not (given.any() if len(given) == 1 else len(given) == 2 and given[0] < given[1]):
            raise InputError(f"Give {name} as its lowest and highest value, or as a present value other than 0.")
    if not parameters or rounds < 1:
        raise InputError("Name at least one parameter to tune, for at least one round.")
    given_data = seen_by(checked_data(data, options), None)
    data, width = with_additions(given_data, True, limit, travel=travel), len(given_data.schema.features)
    episodes = Episodes.of(data, horizon)

    def target(values: Mapping[str, float]) -> TargetPolicy:
        return TargetPolicy(controller(**values), data.schema, width=width)

    target({name: float(np.mean(value)) for name, value in parameters.items()}).rehearse(data)
    best = retune(target, parameters, data, fresh_model(data, seed, device), rounds, seed)
    judged = Judging(episodes, fresh_judge(data, seed, device), seed).verdicts([target(best)])
    judged["members"][0] |= {"method": getattr(controller, "__name__", "tuned"), "swept": {}}
    show_verdicts(judged)
    show("Tuned: " + ", ".join(f"{name} = {figure(value)}" for name, value in best.items()))
    return judged | {"parameters": best}
