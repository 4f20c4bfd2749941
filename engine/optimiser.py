"""One whole training step: losses, gradients, Adam and target averaging, with a learning rate per member."""

from typing import Any

import torch
from torch import Tensor, nn

from leadline.engine.learner import Learner
from leadline.engine.noise import Noise

BETAS, EPSILON = (0.9, 0.999), 1e-8


class Moments(nn.Module):
    """Adam's running averages for one parameter."""

    mean: Tensor
    square: Tensor

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros_like(parameter))
        self.register_buffer("square", torch.zeros_like(parameter))

    def direction(self, gradient: Tensor, epsilon: Tensor) -> Tensor:
        gradient = gradient + 1e-15  # A dead unit's moments would decay into denormals, which are slow on CPUs.
        self.mean.mul_(BETAS[0]).add_(gradient, alpha=1 - BETAS[0])
        self.square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        return self.mean / (self.square.sqrt() + epsilon)


class TrainingStep(nn.Module):
    """Called with a batch of rows, it updates the learner in place and returns the metrics named in `metric_names`."""

    def __init__(self, learner: Learner[Any]) -> None:
        super().__init__()
        self.learner = learner
        trained = {name: weight for name, weight in learner.named_parameters() if weight.requires_grad}
        self.adam = nn.ModuleDict({name.replace(".", "/"): Moments(weight) for name, weight in trained.items()})
        self.metric_names: list[str] = []

    def forward(self, rows: Tensor, noise: Noise) -> tuple[Tensor]:
        learner = self.learner
        with torch.enable_grad():
            update = learner.update(learner.Batch.unpack(rows, learner.space), noise)
            losses = {name: _member_mean(loss.value) for name, loss in update.losses.items()}
            gradients = [
                torch.autograd.grad(losses[name].sum(), list(loss.network.parameters()), retain_graph=True)
                for name, loss in update.losses.items()
            ]
        with torch.no_grad():
            moments = {id(weight): name.replace(".", "/") for name, weight in learner.named_parameters()}
            first, second = (1 - beta ** (learner.step + 1) for beta in BETAS)
            correction = second.sqrt()
            # Stacked, these are worked out once; left apart, the compiler repeats them for every weight.
            epsilon, *rates = torch.stack(
                [EPSILON * correction, *(loss.rate * correction / first for loss in update.losses.values())]
            )
            for loss, rate, network_gradients in zip(update.losses.values(), rates, gradients, strict=True):
                for (name, weight), gradient in zip(loss.network.named_parameters(), network_gradients, strict=True):
                    if loss.shrink is not None and "weight" in name:
                        weight.mul_(_like(1 - loss.shrink, weight))
                    state = self.adam[moments[id(weight)]]
                    assert isinstance(state, Moments)
                    weight.sub_(_like(rate, weight) * state.direction(gradient, _like(epsilon, weight)))
            for follower, leader, rate in update.targets:
                for behind, ahead in zip(follower.parameters(), leader.parameters(), strict=True):
                    behind.add_(_like(rate, behind) * (ahead - behind))
            learner.step.add_(1)

            metrics = {f"loss/{name}": value for name, value in losses.items()}
            metrics |= {name: _member_mean(value) for name, value in update.metrics.items()}
            self.metric_names = list(metrics)
            return (torch.stack(list(metrics.values()), 1),)


def _member_mean(value: Tensor) -> Tensor:
    return value.reshape(len(value), -1).float().mean(1)


def _like(per_member: Tensor, tensor: Tensor) -> Tensor:
    return per_member.view(-1, *[1] * (tensor.ndim - 1))
