"""SAC for discrete actions (Christodoulou 2019, arXiv 1910.07207): every expectation over actions is exact."""

import math
from typing import TYPE_CHECKING

import torch

from leadline.engine.learner import Loss, Update, frozen_copy
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.base import PolicyLearner
from leadline.policies.discrete import ActionValues, CategoricalActor, chosen
from leadline.policies.losses import real_mean, size_of, td_error
from leadline.policies.networks import Multiplier

if TYPE_CHECKING:
    from leadline.policies.sac import SACConfig

# The target entropy, as a share of a uniform policy's.
ENTROPY_SHARE = 0.3


class DiscreteSAC(PolicyLearner["SACConfig"]):
    policy: CategoricalActor
    ignores = ("differences",)

    def __init__(self, config: "SACConfig", space: Space) -> None:
        super().__init__(config, space)
        self.policy = CategoricalActor(space, config.hidden)
        self.critics = ActionValues(space, config.hidden, config.layer_norm, copies=config.critics)
        self.target = frozen_copy(self.critics)
        self.temperature = Multiplier(config.temperature)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        settings, temperature = self.settings, self.temperature()

        with torch.no_grad():
            next_log_probs = self.policy.logits(batch.next_observations).log_softmax(-1)
            bonus = -(settings.entropy_backup * temperature)[..., None] * next_log_probs
            next_q = self.target(batch.next_observations).amin(1)
            if self.config.ceiling:
                next_q = torch.minimum(next_q, self.best_value[..., None])
            next_values = (next_log_probs.exp() * (next_q + bonus)).sum(-1)
        every_q = self.critics(batch.observations)
        critic_loss = td_error(chosen(every_q, batch.actions), batch.backup(next_values, settings.discount))

        log_probs = self.policy.logits(batch.observations).log_softmax(-1)
        probs = log_probs.exp()
        q, entropy = (probs * every_q.amin(1)).sum(-1), -(probs * log_probs).sum(-1)
        # A quarter, because two one-hot actions lie much further apart than two typical continuous ones.
        distance = real_mean((probs - batch.actions).square().sum(-1), batch.real) / 4
        actor_loss = -temperature * entropy - q + settings.cloning * self.narrowness**2 * size_of(q) * distance

        temperature_loss = self.temperature.log * (entropy.detach() - ENTROPY_SHARE * math.log(self.space.actions))

        losses = {
            "critic": self.critic_loss(self.critics, critic_loss),
            "actor": self.actor_loss(self.policy, actor_loss),
            "temperature": Loss(self.temperature, temperature_loss, settings.temperature_rate),
        }
        figures = {"temperature": temperature, "entropy": entropy, "distance_to_data": distance}
        return self.critic_update(losses, [(self.target, self.critics)], q, **figures)
