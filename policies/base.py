"""What the methods that learn a policy have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array, Schema
from leadline.dynamics.model import Model
from leadline.dynamics.pessimism import StepMap
from leadline.engine.config import Config, Depth, Discount, Fraction, Size, Weight
from leadline.engine.learner import Learner, Loss, TargetUpdate, Update
from leadline.engine.spaces import ActionSpace, Space
from leadline.policies.networks import Actor

if TYPE_CHECKING:
    from leadline.policies.method import Setup

# The metric under which a critic reports what it thinks the policy's actions are worth.
BELIEVED = "critic/policy_value"


@dataclass(frozen=True)
class PolicyConfig(Config):
    steps: Size = 20_000
    """Updates per member."""
    batch_size: Size = 256
    """Rows per update."""
    width: Size = 256
    """Units in each hidden layer."""
    depth: Depth = 2
    """Hidden layers."""
    standardise: bool = True
    """Scale observations, rewards and penalties from the data, so that their units do not matter."""

    @property
    def hidden(self) -> list[int]:
        return [self.width] * self.depth

    def rows(self, data: Dataset) -> Array:
        """The rows to learn from. A critic cannot use one that neither ends its episode nor says what came next."""
        return np.flatnonzero(data.next_known | data.terminals)

    def reward_unit(self, data: Dataset) -> float:
        """A typical reward becomes 0.1, which puts values near 10. A shift would change the task, so there is none."""
        return (self.standardise and 10 * float(np.abs(data.rewards).mean(dtype=np.float64))) or 1.0

    def scaling(self, data: Dataset, schema: Schema) -> Scaling:
        """Continuous actions always span [-1, 1]."""
        return Scaling(
            data.observation_scale if self.standardise else Affine.identity(len(schema.features)),
            ActionSpace.of(schema).scale,
            Affine(np.zeros(1), np.array([self.reward_unit(data)])),
        )


@dataclass(frozen=True)
class CriticConfig(PolicyConfig):
    discount: Discount = 0.99
    """How much a reward one step later is worth."""
    layer_norm: bool = True
    """Normalise the critics' hidden layers, which bounds their values away from the data."""
    critic_rate: Weight = 5e-4
    """The critics' learning rate."""
    critic_anneal: Fraction = 1 / 3
    """The last part of the run, over which that rate falls to zero."""
    target_rate: Fraction = 0.01
    """How fast target networks follow."""

    PAPER: ClassVar[Mapping[str, Any]] = {
        "steps": 1_000_000, "standardise": False, "layer_norm": False, "critic_rate": 3e-4, "critic_anneal": 0,
        "target_rate": 0.005,
    }  # fmt: skip


@dataclass(frozen=True)
class ActorCriticConfig(CriticConfig):
    critics: Size = 2
    """Critics, of which the lowest counts."""
    actor_rate: Weight = 5e-4
    """The actor's learning rate."""
    actor_anneal: Fraction = 1 / 3
    """The last part of the run, over which that rate falls to zero."""

    PAPER: ClassVar[Mapping[str, Any]] = {**CriticConfig.PAPER, "actor_rate": 3e-4, "actor_anneal": 0}


PolicyConfigT = TypeVar("PolicyConfigT", bound=PolicyConfig, covariant=True)


class PolicyLearner(Learner[PolicyConfigT]):
    """A learner of a policy."""

    policy: Actor
    narrowness: Tensor
    """How little of the action space the logs cover, from near 0 for random play to 1: see `data.coverage`."""
    best_value: Tensor
    """The most that a state can be worth, if no step pays more than a logged one did."""

    def __init__(self, config: PolicyConfigT, space: Space) -> None:
        super().__init__(config, space)
        self.register_buffer("narrowness", torch.ones(1, 1))
        self.register_buffer("best_value", torch.full((1, 1), torch.inf), persistent=False)

    def attach(self, model: Model, pessimism: StepMap) -> None:
        """Offers the model itself to a model-based method's learner, once the population is stacked."""

    def prepare(self, setup: "Setup") -> None:
        """Called last before training, for a learner that starts from something solved or searched."""

    def findings(self, member: int) -> dict[str, Any]:
        """Entries of its own for a member's summary."""
        return {}

    def deployed(self) -> Actor:
        """What gets saved and evaluated."""
        return self.policy

    def critic_loss(self, network: nn.Module, value: Tensor) -> Loss:
        return Loss(network, value, self.annealed(self.settings.critic_rate, self.settings.critic_anneal))

    def actor_loss(self, network: nn.Module, value: Tensor) -> Loss:
        return Loss(network, value, self.annealed(self.settings.actor_rate, self.settings.actor_anneal))

    def critic_update(
        self,
        losses: dict[str, Loss],
        follow: Sequence[tuple[nn.Module, nn.Module]],
        believed: Tensor,
        **metrics: Tensor,
    ) -> Update:
        """`follow` pairs each target network with its leader. `believed` is the value of the policy's actions."""
        targets = [TargetUpdate(follower, leader, self.settings.target_rate) for follower, leader in follow]
        return Update(losses, targets, {BELIEVED: believed} | {f"policy/{name}": x for name, x in metrics.items()})
