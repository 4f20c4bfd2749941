"""Move a dataset onto the device, once, as scaled and packed transitions."""

import numpy as np
import torch
from torch import Tensor

from leadline.data.columns import chunks
from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Schema
from leadline.engine.transitions import Space, Transitions


def space_of(schema: Schema) -> Space:
    return Space(len(schema.features), len(schema.encoded_actions), schema.discrete)


def policy_scaling(data: Dataset, schema: Schema, standardise: bool) -> Scaling:
    """Continuous actions span [-1, 1]. A typical reward becomes 0.1, which puts values near 10.

    Rewards are never shifted: where episodes can end, that would change the task.
    """
    low, high = np.array(schema.low), np.array(schema.high)
    actions = Affine.identity(len(schema.choices)) if schema.discrete else Affine((high + low) / 2, (high - low) / 2)
    if not standardise:
        return Scaling(Affine.identity(len(schema.features)), actions, Affine.identity(1))
    typical = float(np.abs(data.rewards).mean(dtype=np.float64)) or 0.1
    return Scaling(Affine.of(data.observations), actions, Affine(np.zeros(1), np.array([10 * typical])))


def build_table(data: Dataset, scaling: Scaling, device: str) -> Tensor:
    table = torch.empty(len(data), Transitions.width(space_of(data.schema)), device=device)
    for rows in chunks(len(data)):
        zeros = np.zeros(rows.stop - rows.start, np.float32)
        columns = {
            "observations": scaling.observations.apply(data.observations[rows]),
            "actions": scaling.actions.apply(data.schema.encode(data.actions[rows])),
            "next_observations": scaling.observations.apply(data.following(rows)),
            "rewards": scaling.rewards.apply(data.rewards[rows]),
            "terminals": data.terminals[rows],
            "next_known": data.next_known[rows],
            "real": zeros + 1,
            "penalties": zeros,
            "floors": zeros,
        }
        table[rows] = Transitions(**{name: torch.from_numpy(values).float() for name, values in columns.items()}).pack()
    return table
