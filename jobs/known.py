"""The outcomes of imagined steps that are computed: by the user's functions, or by a known task's rule."""

import numpy as np
import torch

from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.dynamics.model import Function, Known
from leadline.errors import InputError
from leadline.parts import Using, name_of, needed

CHECKED_ROWS = 2000


def known_outcomes(reward_function: str | None, terminal_function: str | None, env: str | None, using: Using) -> Known:
    """From the names that a run records."""
    reward, ending = (name and needed("function", name, using) for name in (reward_function, terminal_function))
    if not ending and (rule := tasks.termination_rule(env)):
        return Known(reward or None, lambda observations, actions, following: rule(following))
    return Known(reward or None, ending or None)


def check_known(known: Known, data: Dataset) -> None:
    """Batches mix logged rows with imagined ones, so a reward function must be about the reward that was logged."""
    rows = evenly(np.flatnonzero(data.next_known), CHECKED_ROWS)
    if known.ending is not None:
        chances = _on_rows(known.ending, data, rows)
        if chances.min() < 0 or chances.max() > 1:
            raise InputError(f"{name_of(known.ending)} must say whether each row ends its episode, as 0 to 1.")
    if known.reward is not None:
        logged = data.rewards[rows]
        error = np.sqrt(np.mean((_on_rows(known.reward, data, rows) - logged) ** 2))
        if error > logged.std() + 1e-4 * np.abs(logged).max():
            raise InputError(
                f"{name_of(known.reward)} is off the logged rewards by {error:.3g}, which is more than they vary. "
                "To train for another reward, relabel the data with it too (--reward, or Dataset.relabel)."
            )


def _on_rows(function: Function, data: Dataset, rows: np.ndarray) -> np.ndarray:
    name, now = name_of(function), slice(len(data.schema.observations))
    arrays = data.observations[rows, now], data.actions[rows].reshape(len(rows), -1), data.following(rows)[:, now]
    values = function(*(torch.tensor(each).float() for each in arrays)) if callable(function) else None
    if not isinstance(values, torch.Tensor) or values.shape not in ((len(rows),), (len(rows), 1)):
        raise InputError(f"{name} must map tensors of observations, actions and next observations to one value a row.")
    if not values.isfinite().all():
        raise InputError(f"{name} is not finite on some of the logged rows.")
    return values.detach().double().numpy().ravel()
