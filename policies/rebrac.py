"""ReBRAC (Tarasov et al. 2023, arXiv 2305.09836): TD3+BC whose critic also pays for leaving the logged actions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from leadline.engine.config import Weight
from leadline.engine.transitions import Transitions
from leadline.policies.method import Method
from leadline.policies.td3_bc import TD3BC, TD3BCConfig


@dataclass(frozen=True)
class ReBRACConfig(TD3BCConfig):
    cloning: Weight = 0.05
    """The actor's pull towards logged actions, relative to the mean absolute value of Q."""
    critic_cloning: Weight = 0.003
    """What the next value loses for each unit of squared distance from the next logged action."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        **TD3BCConfig.PAPER, "standardise": False, "layer_norm": True, "depth": 3, "batch_size": 1024,
        "actor_rate": 1e-3, "critic_rate": 1e-3, "cloning": 0.01, "critic_cloning": 0.01,
    }  # fmt: skip


class ReBRAC(TD3BC[ReBRACConfig]):
    def next_values(self, batch: Transitions, next_actions: Tensor) -> Tensor:
        distance = (next_actions - batch.next_actions).square().sum(-1)
        return super().next_values(batch, next_actions) - self.settings.critic_cloning * distance

    def objective(self, batch: Transitions, actions: Tensor) -> tuple[Tensor, Tensor]:
        return self.critics(batch.observations, actions).amin(1), (actions - batch.actions).square().sum(-1)


rebrac = Method("rebrac", ReBRACConfig(), ReBRAC)
