"""What a job adds to the data that it was given: context that it found, history, limits and bounds on moves."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leadline.console import say
from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.schema import Schema
from leadline.dynamics.formulas import StepFormula, logged_steps, unscaled
from leadline.dynamics.plant.roles import found_context, is_plant, policy_history
from leadline.errors import InputError

# Unless told otherwise, `auto` moves an actuator at most this many times as far as the logs did: at once, and in all.
LARGER, FURTHER = 1.5, 2.0
Limits = str | Sequence[str]
Moves = float | Sequence[float]


def with_additions(
    data: Dataset,
    modelled: bool,
    limit: Limits = (),
    max_move: Moves = (),
    travel: float = math.inf,
    history: int = 0,
    gentle: bool = False,
) -> Dataset:
    """If the job may choose its model, a plant's logs get their context and history here.

    `history` is the least that the job needs. `travel` and, if `gentle`, the largest move are bounded by the logs'.
    """
    if modelled and (found := found_context(data)):
        named = ", ".join(found[:5]) + f" and {len(found) - 5} more" * (len(found) > 5)
        say(f"Taken as context, because nothing in the logs moves them: {named}.")
        data = conformed(data, replace(data.schema, context=(*data.schema.context, *found)))
    schema, limits = data.schema, (limit,) if isinstance(limit, str) else tuple(limit)
    moves, travels = _bounds(data, np.ravel(max_move), travel, gentle)
    needed = max(history, int(bool(moves or travels)), *(_lag(text, schema) for text in limits))
    if (data.history_given or schema.history) and schema.history < needed:
        raise InputError(f"This job looks back {needed} row{'s' * (needed > 1)}, so --history must be at least that.")
    if modelled and not data.history_given and not schema.history:
        needed = max(needed, policy_history(data) if is_plant(data) else 0, *_reward_lags(data))
    if schema.cameras and not (data.history_given or data.encoder):
        needed = max(needed, 1)  # Two frames show the mean speed between them. The last action says what it is now.
    data = conformed(data, replace(schema, history=needed, limits=limits, max_move=moves, max_travel=travels))
    for text in limits:
        _check_limit(text, data)
    return data


def _bounds(data: Dataset, given: np.ndarray, travel: float, gentle: bool) -> tuple[tuple[float, ...], ...]:
    """The largest move of each action, and its largest mean move."""
    schema = data.schema
    if not travel > 0:
        raise InputError(f"--travel must be above 0, not {travel}.")
    if schema.discrete:
        if len(given):
            raise InputError("A discrete action is a choice, so it has no largest move. Leave out --max-move.")
        return (), ()
    if len(given) not in (0, 1, len(schema.actions)) or given.dtype.kind not in "iuf" or not (given > 0).all():
        raise InputError(f"--max-move takes one number above 0, or one for each of: {', '.join(schema.actions)}.")
    spans = np.subtract(schema.high, schema.low)
    gaps = np.array([np.diff(sorted(own)).max(initial=0) for own in schema.levels or [()] * len(spans)])
    if len(given) == len(spans) and (given < gaps).any():
        name = schema.actions[int(np.argmax(given < gaps))]
        raise InputError(f"{name!r} could never change: --max-move is less than the gap between its levels.")
    if not len(given) and not gentle and travel == math.inf:
        return (), ()
    logged = np.abs(np.diff(data.actions, axis=0)[~data.ends[:-1]]).astype(float)
    moves = np.minimum(spans, np.maximum(gaps, given if len(given) else LARGER * logged.max(0, initial=0)))
    travels = travel * logged.sum(0) / max(1, len(logged)) if travel < math.inf else np.empty(0)
    return tuple(moves.tolist()) if len(given) or gentle else (), tuple(travels.tolist())


def _lag(text: str, schema: Schema) -> int:
    deepest = replace(schema, history=50)
    try:
        return StepFormula(text, deepest, unscaled(deepest)).formula.lag
    except InputError as error:
        raise InputError(f"{error} A limit may name the observations, the context and the actions.") from error


def _reward_lags(data: Dataset) -> list[int]:
    lags = []
    for text in data.formulas.values():
        try:
            lags.append(_lag(text, data.schema))
        except InputError:
            continue
    return lags


def _check_limit(text: str, data: Dataset) -> None:
    formula = StepFormula(text, data.schema, unscaled(data.schema))
    values = formula(*logged_steps(data, evenly(np.arange(len(data)), 100_000))).numpy()
    if not formula.formula.is_condition or not formula.formula.inputs:
        raise InputError(f"The limit {text!r} must be a comparison of columns that is true where the plant is safe.")
    if not (values == 1).any():
        raise InputError(f"No logged row keeps the limit {text!r}. A limit is true where the plant is safe.")
