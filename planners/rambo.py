"""RAMBO (Rigter et al. 2022, arXiv 2204.12581): no penalty, but a model trained as the policy's adversary.

model loss = -log p(logged outcome) + adversary * advantage * log p(imagined outcome)
"""

from dataclasses import dataclass, replace

import torch
from torch import nn

from leadline.dynamics.gaussian.ensemble import Ensemble, EnsembleModel
from leadline.dynamics.gaussian.network import misfit
from leadline.dynamics.model import Model
from leadline.dynamics.pessimism import Pessimism, StepMap
from leadline.engine.config import Weight
from leadline.engine.learner import Loss, Update
from leadline.engine.noise import Noise
from leadline.engine.transitions import Transitions
from leadline.planners.rollouts import MBPO_PAPER, Rollouts
from leadline.policies.losses import real_mean
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig


@dataclass(frozen=True)
class RAMBOConfig(SACConfig):
    adversary: Weight = 3e-4
    """The weight of lowering the policy's value, against fitting the logs."""
    model_rate: Weight = 5e-5
    """The model's learning rate."""


class RAMBO(SAC[RAMBOConfig]):
    def attach(self, model: Model, pessimism: StepMap) -> None:
        """Each member gets a model of its own, which its rollouts then use."""
        assert isinstance(model, EnsembleModel)
        self.model = model
        for weight in model.network.requires_grad_().parameters():
            weight.data = weight.data.repeat_interleave(len(self.step), 0)

    def update(self, batch: Transitions, noise: Noise) -> Update:
        """A batch's logged rows anchor the model, and its imagined states are where the adversary plays."""
        model, settings, observations = self.model, self.settings, batch.observations
        with torch.no_grad():
            actions = torch.lerp(self.policy.sample(observations, noise)[0], batch.actions, batch.real[..., None])
        prediction = model.predict(observations, actions)
        ending = prediction.ending
        assert ending is not None

        with torch.no_grad():
            drawn = model.sample(observations, prediction, noise, None)
            step, _ = model.transition(observations, actions, prediction, drawn)
            next_q = self.critics(step.next_observations, self.policy.sample(step.next_observations, noise)[0]).amin(1)
            advantages = step.backup(next_q, settings.discount) - self.critics(observations, actions).amin(1)
            advantages = advantages - real_mean(advantages, 1 - batch.real)
            advantages = advantages / torch.sqrt(real_mean(advantages.square(), 1 - batch.real) + 1e-12)
            change = (batch.next_observations - observations)[..., : model.current]
            logged = model.to_outputs(torch.cat([change, batch.rewards[..., None]], -1))
            outcomes = torch.where(batch.real[..., None] > 0, logged, drawn)

        misfits = misfit((prediction.mean - outcomes[:, None]).square(), prediction.std.square()) * (model.units > 0)
        log_density = torch.logsumexp(-misfits[:, : model.elites].sum(-1) / 2, 1)
        endings = nn.functional.softplus(ending) - ending * batch.terminals[:, None]
        fit = real_mean((misfits.mean(-1) * batch.next_known[:, None] + endings).sum(1), batch.real)
        loss = fit + settings.adversary * real_mean(advantages * log_density, 1 - batch.real)

        update = super().update(batch, noise)
        return replace(update, losses=update.losses | {"model": Loss(model.network, loss, settings.model_rate)})


rambo = Method(
    name="rambo",
    learner=RAMBO,
    config=RAMBOConfig(width=128, critic_rate=1e-3, target_rate=0.05, actor_rate=1e-3, cloning=0.25),
    source=Rollouts(horizon=50, real_share=0.5),
    pessimism=Pessimism(),
    paper=MBPO_PAPER | {"steps": 2_000_000, "real_share": 0.5, "model_rate": 3e-4},
    needs=Ensemble,
)
