"""Networks for discrete actions, which the engine holds one-hot."""

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.engine.layers import StackedMLP
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.policies.networks import Actor


def best(scores: Tensor) -> Tensor:
    """The highest-scoring action, one-hot. A NaN among the scores stays visible."""
    positions = torch.arange(scores.shape[-1], device=scores.device)
    return torch.where(scores.isnan(), scores, (positions == scores.argmax(-1, keepdim=True)).float())


def chosen(q: Tensor, actions: Tensor) -> Tensor:
    """From (population, ensemble, batch, action), the values of one-hot actions, or their mean under probabilities."""
    return (q * actions[:, None]).sum(-1)


class CategoricalActor(Actor):
    stochastic = True

    def __init__(self, space: Space, hidden: list[int]) -> None:
        super().__init__()
        self.network = StackedMLP([space.observations, *hidden, space.actions], exact_output=False)

    def logits(self, observations: Tensor) -> Tensor:
        logits: Tensor = self.network(observations.unsqueeze(1))
        return logits.squeeze(1)

    def forward(self, observations: Tensor) -> Tensor:
        return best(self.logits(observations))

    def sample(self, observations: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        log_probs = self.logits(observations).log_softmax(-1)
        gumbel = -torch.log(-torch.log(noise.uniform(*log_probs.shape[1:]).clamp(min=1e-20)))
        actions = best(log_probs + gumbel)
        return actions, (log_probs * actions).sum(-1)

    def log_prob(self, observations: Tensor, actions: Tensor) -> Tensor:
        return (self.logits(observations).log_softmax(-1) * actions).sum(-1)


class ActionValues(nn.Module):
    """Q for every action, shaped (population, ensemble, batch, action): `copies` networks of `heads` heads each."""

    def __init__(self, space: Space, hidden: list[int], normalise: bool, copies: int = 1, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.network = StackedMLP([space.observations, *hidden, heads * space.actions], copies, normalise=normalise)

    def forward(self, observations: Tensor) -> Tensor:
        q: Tensor = self.network(observations.unsqueeze(1))
        return rearrange(q, "p copy b (head action) -> p (copy head) b action", head=self.heads)


class GreedyActor(Actor):
    """Takes the action with the highest mean value among those allowed."""

    def __init__(self, values: ActionValues) -> None:
        super().__init__()
        self.values = values

    def choose(self, q: Tensor, observations: Tensor) -> Tensor:
        """One-hot choices, for each entry on the ensemble axis of `q`."""
        return best(q)

    def forward(self, observations: Tensor) -> Tensor:
        return self.choose(self.values(observations).mean(1, keepdim=True), observations).squeeze(1)
