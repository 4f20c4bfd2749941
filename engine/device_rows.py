"""A dataset on the device: scaled once, and gathered into packed transitions on demand."""

import numpy as np
import torch
from torch import Tensor

from leadline.data.columns import chunks
from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.engine.sources import gather
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions


class DeviceRows:
    """Within an episode a row's next state is the next row's own, so each state is stored only once.

    `steps` has a row for each logged step, and then one for the state in which each episode ended, where known.
    """

    def __init__(self, data: Dataset, scaling: Scaling, device: str) -> None:
        space, ends = Space.of(data.schema), data.ends
        last_rows = np.flatnonzero(ends & data.next_known)
        successors = np.arange(len(data)) + ~ends
        successors[last_rows] = len(data) + np.arange(len(last_rows))
        self.successors = torch.from_numpy(successors).to(device)
        self.pair = space.observations + space.actions
        self.steps = torch.zeros(len(data) + len(last_rows), Transitions.width(space) - self.pair, device=device)

        def write(target: Tensor, *columns: np.ndarray) -> None:
            values = np.column_stack(columns)
            target[:, : values.shape[1]] = torch.from_numpy(values)

        def actions(rows: slice | np.ndarray) -> np.ndarray:
            return scaling.actions.apply(data.schema.encode(data.actions[rows]))

        for rows in chunks(len(data)):
            # In the order of the fields of `Transitions`. A logged row has no penalty.
            rewards, real = scaling.rewards.apply(data.rewards[rows]), np.ones(rows.stop - rows.start, bool)
            scalars = rewards, data.terminals[rows], data.next_known[rows], real
            write(self.steps[rows], scaling.observations.apply(data.observations[rows]), actions(rows), *scalars)
        for chunk in chunks(len(last_rows)):
            final_states = scaling.observations.apply(data.following(last_rows[chunk]))
            write(self.steps[len(data) :][chunk], final_states, actions(last_rows[chunk]))

    def __call__(self, picks: Tensor) -> Tensor:
        """The packed transitions of these rows."""
        own, following = gather(self.steps, picks), gather(self.steps, torch.take(self.successors, picks))
        return torch.cat([own[..., : self.pair], following[..., : self.pair], own[..., self.pair :]], -1)
