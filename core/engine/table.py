"""Move a dataset onto the device, once, as scaled and packed transitions."""

import numpy as np
import torch
from torch import Tensor

from leadline.data.columns import chunks
from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.engine.transitions import Space, Transitions


def space_of(schema: Schema) -> Space:
    return Space(len(schema.features), len(schema.encoded_actions), schema.discrete)


def build_table(data: Dataset, scaling: Scaling, device: str) -> Tensor:
    table = torch.empty(len(data), Transitions.width(space_of(data.schema)), device=device)
    ends = data.ends
    for rows in chunks(len(data)):
        zeros = np.zeros(rows.stop - rows.start, np.float32)
        successors = np.arange(rows.start, rows.stop) + ~ends[rows]
        columns = {
            "observations": scaling.observations.apply(data.observations[rows]),
            "actions": scaling.actions.apply(data.schema.encode(data.actions[rows])),
            "next_observations": scaling.observations.apply(data.following(rows)),
            "next_actions": scaling.actions.apply(data.schema.encode(data.actions[successors])),
            "rewards": scaling.rewards.apply(data.rewards[rows]),
            "terminals": data.terminals[rows],
            "next_known": data.next_known[rows],
            "real": zeros + 1,
            "penalties": zeros,
            "floors": zeros,
        }
        table[rows] = Transitions(**{name: torch.from_numpy(values).float() for name, values in columns.items()}).pack()
    return table
