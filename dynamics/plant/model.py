"""A plant's step. The context is replayed from the logs, and so is whatever a member left unexplained there.

A new controller then meets the very disturbances that the logs met (Buesing et al. 2018, arXiv 1811.06272).
"""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from leadline.dynamics.model import Advance, Binding, Convert, Model, Step
from leadline.dynamics.plant.identify import FARTHEST
from leadline.dynamics.plant.log import gather
from leadline.dynamics.uncertainty import Prediction
from leadline.engine.noise import Noise
from leadline.engine.transitions import as_digits, from_digits

if TYPE_CHECKING:
    from leadline.dynamics.plant.plant import Plant


class PlantModel(Model):
    """A state is what the policy sees, the window less its newest action, the member, and the place in the logs."""

    lags: Tensor
    columns: Tensor
    in_features: Tensor
    placed: Tensor
    """From the outputs to the outcomes."""
    is_context: Tensor
    noise: Tensor
    rows: Tensor
    ages: Tensor
    following: Tensor
    successors: Tensor
    ends: Tensor
    residuals: Tensor
    ordinary: Tensor

    def __init__(self, plant: "Plant", binding: Binding) -> None:
        super().__init__(plant, binding)
        self.network, self.outcomes, window = plant.network(), plant.outcomes(), plant.window
        self.replayed, self.has_logs, self.row = binding.replayed, binding.data is not None, window.width
        kept = np.r_[: self.current, self.row : len(window.lags)]
        self.sizes = [self.features, self.current, len(kept) - self.current, 1, 2]
        self.width = sum(self.sizes)
        self.to_actions = Convert(binding.scaling.actions, plant.scale[self.current :])
        self.to_seen = Convert(plant.scale[: self.current], binding.scaling.observations[: self.current])

        # Without the logs, the oldest row among the features stands in for all before it.
        lags, columns = np.minimum(window.lags[kept], plant.schema.history), window.columns[kept]
        in_features = np.where(
            lags > 0, self.current + (lags - 1) * self.row + columns, columns.clip(max=self.current - 1)
        )
        scale = binding.scaling.observations[in_features.tolist()]
        self.from_features = Convert(scale, plant.scale[columns.tolist()])
        for tensor in (self.from_features.gain, self.from_features.offset):
            tensor[..., (lags == 0) & (columns >= self.current)] = 0

        outputs = torch.eye(self.current + 1)[plant.moved]
        tensors = {"lags": window.lags[kept], "columns": columns, "in_features": in_features, "placed": outputs}
        tensors |= {"is_context": outputs.sum(0)[:-1] == 0, "noise": plant.weights["noise"]}
        for name, values in (tensors | ({} if binding.data is None else plant.replay(binding.data))).items():
            self.register_buffer(name, torch.as_tensor(values)[None], persistent=False)

    def start(
        self, observations: Tensor, numbers: Tensor | None, noise: Noise | None, members: Tensor | None = None
    ) -> Tensor:
        """A rollout keeps one member throughout, so that its errors add up as a real plant's would."""
        if numbers is None or not self.has_logs:
            window = self.from_features(observations.index_select(-1, self.in_features[0]))
            place = observations.new_full((*observations.shape[:2], 2), -1)
        else:
            numbers = numbers.clamp(0, self.rows.shape[1] - 1)
            window = gather(self.rows[0], self.ages[0], numbers, self.lags[0], self.columns[0], self.current)
            place = as_digits(numbers)
        if members is None and noise is not None:
            members = (noise.uniform(observations.shape[1]) * self.elites).long().clamp(max=self.elites - 1)
        member = torch.full_like(place[..., :1], self.elites) if members is None else members[..., None].float()
        return torch.cat([observations, window, member, place], -1)

    def member(self, state: Tensor) -> Tensor:
        return state[..., -3].long().clamp(0, self.elites)

    def place(self, state: Tensor) -> Tensor:
        """The row's number, or -1 for a state that did not come from the logs. Its context then holds still."""
        return from_digits(state[..., -2:]).clamp(-1, self.rows.shape[1] - 1)

    def window(self, state: Tensor, actions: Tensor) -> Tensor:
        _, now, past, _, _ = state.split(self.sizes, -1)
        return torch.cat([now, self.to_actions(actions), past], -1)

    def predict(self, state: Tensor, actions: Tensor) -> Prediction:
        window = self.window(state, actions)
        changes = self.network(window).transpose(1, 2)
        mean, endings = changes @ self.placed[0], None
        if self.outcomes is not None:
            rewards, endings = self.outcomes(window[:, None, :, : self.row], changes)
            mean = torch.cat([mean[..., :-1], rewards[..., None]], -1)
        return Prediction(mean, self.noise[:, :, None].expand_as(mean), endings)

    def step(
        self, state: Tensor, actions: Tensor, noise: Noise | None, members: Tensor | None = None
    ) -> tuple[Step, Tensor]:
        return super().step(state, actions, noise, self.member(state) if members is None else members)

    def sample(self, state: Tensor, prediction: Prediction, noise: Noise | None, members: Tensor | None) -> Tensor:
        """The noise is a logged residual: that of this place, or unless they are replayed, that of any."""
        if noise is None or not self.has_logs:
            return super().sample(state, prediction, noise, members)
        members, place = self.member(state) if members is None else members, self.place(state)
        count = self.ordinary.shape[1]
        anywhere = self.ordinary[0][(noise.uniform(place.shape[1]) * count).long().clamp(0, count - 1)]
        place = torch.where(place < 0, anywhere, place) if self.replayed else anywhere
        return self.of_members(prediction.mean, members) + self.residuals[0][place, members] @ self.placed[0]

    def advance(self, state: Tensor, actions: Tensor, outcome: Tensor) -> Advance:
        seen, now, _, member, digits = state.split(self.sizes, -1)
        now, cut = (now + outcome[..., :-1]).clamp(-FARTHEST, FARTHEST), torch.zeros_like(outcome[..., 0])
        if self.has_logs:
            place = self.place(state)
            placed = (place >= 0)[..., None]
            now, cut = torch.where(self.is_context & placed, self.following[0][place], now), self.ends[0][place]
            digits = torch.where(placed, self.successors[0][place], digits)
        past = self.network.past(self.window(state, actions))
        following = torch.cat([self.to_seen(now), self.history(seen, actions), now, past, member, digits], -1)
        return Advance(following, self.from_outputs(outcome)[..., -1], cut)
