"""TD3+BC (Fujimoto and Gu 2021, arXiv 2106.06860): TD3, with the actor held near the logged actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from leadline.engine.config import Length, Weight
from leadline.engine.learner import TargetUpdate, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import BELIEVED, ActorCriticConfig, PolicyLearner
from leadline.policies.losses import size_of, td_error
from leadline.policies.method import Method
from leadline.policies.networks import Critics, DeterministicActor


@dataclass(frozen=True)
class TD3BCConfig(ActorCriticConfig):
    cloning: Weight = 1.2
    """The pull towards logged actions, relative to the mean absolute value of Q: 1 over the paper's alpha."""
    smoothing: Weight = 0.2
    """The noise on the target action, which is clipped at 2.5 times this."""
    delay: Length = 1
    """The actor and the targets move on one update in this many."""

    PAPER: ClassVar[Mapping[str, Any]] = {**ActorCriticConfig.PAPER, "standardise": True, "cloning": 0.4, "delay": 2}


TD3ConfigT = TypeVar("TD3ConfigT", bound=TD3BCConfig, covariant=True)


class TD3BC(PolicyLearner[TD3ConfigT]):
    def __init__(self, config: TD3ConfigT, space: Space) -> None:
        super().__init__(config, space)
        self.policy = DeterministicActor(space, config.hidden)
        self.critics = Critics(space, config.hidden, config.critics, config.layer_norm)
        self.target_policy, self.target = frozen_copy(self.policy), frozen_copy(self.critics)

    def next_values(self, batch: Transitions, next_actions: Tensor) -> Tensor:
        q: Tensor = self.target(batch.next_observations, next_actions)
        return q.amin(1)

    def objective(self, batch: Transitions, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The value of the actor's actions, and their distance from the logged ones."""
        return self.critics(batch.observations, actions)[:, 0], (actions - batch.actions).square().mean(-1)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings = self.settings

        with torch.no_grad():
            jitter = settings.smoothing[..., None] * noise.normal(*batch.actions.shape[1:]).clamp(-2.5, 2.5)
            next_actions = (self.target_policy(batch.next_observations) + jitter).clamp(-1, 1)
            target = batch.backup(self.next_values(batch, next_actions), settings.discount)
        critic_loss = td_error(self.critics(batch.observations, batch.actions), target)

        q, distance = self.objective(batch, self.policy(batch.observations))
        actor = self.actor_loss(self.policy, settings.cloning * distance - q / size_of(q).clamp(min=1e-6))

        due = (self.step % settings.delay.long() == 0).float()
        pairs = (self.target, self.critics), (self.target_policy, self.policy)
        return Update(
            {"critic": self.critic_loss(self.critics, critic_loss), "actor": actor._replace(rate=due * actor.rate)},
            [TargetUpdate(follower, leader, due * settings.target_rate) for follower, leader in pairs],
            {BELIEVED: q, "policy/distance_to_data": distance},
        )


td3_bc = Method("td3-bc", TD3BCConfig(), TD3BC)
