"""One whole training step: losses, gradients, Adam and target averaging, with a learning rate per member."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from leadline.engine.layers import networks_in
from leadline.engine.learner import Learner
from leadline.engine.noise import Noise

BETAS, EPSILON = (0.9, 0.999), 1e-8
# Added to each gradient. A dead unit's moments would otherwise decay into denormals, which are slow on CPUs.
NUDGE = 1e-15


class Moments(nn.Module):
    """Adam's running averages for one parameter."""

    mean: Tensor
    square: Tensor

    def __init__(self, parameter: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros_like(parameter))
        self.register_buffer("square", torch.zeros_like(parameter))

    def direction(self, gradient: Tensor, epsilon: Tensor) -> Tensor:
        gradient = gradient + NUDGE
        self.mean.mul_(BETAS[0]).add_(gradient, alpha=1 - BETAS[0])
        self.square.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        return self.mean / (self.square.sqrt() + epsilon)


class Descent(NamedTuple):
    """What Adam needs to move one parameter."""

    weight: Tensor
    gradient: Tensor
    moments: Moments
    rate: Tensor
    shrink: Tensor | None


class Following(NamedTuple):
    behind: Tensor
    ahead: Tensor
    rate: Tensor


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
            first, second = (1 - beta ** (learner.step + 1) for beta in BETAS)
            correction = second.sqrt()
            rates = [loss.rate * correction / first for loss in update.losses.values()]
            epsilon, *stored = _stored(EPSILON * correction, *rates, *(loss.shrink for loss in update.losses.values()))
            moments, sizes = self._moments(), zip(stored[: len(rates)], stored[len(rates) :], strict=True)
            descents = [
                Descent(weight, gradient, moments[id(weight)], rate, shrink if "weight" in name else None)
                for loss, (rate, shrink), own in zip(update.losses.values(), sizes, gradients, strict=True)
                for (name, weight), gradient in zip(loss.network.named_parameters(), own, strict=True)
            ]
            followings = [
                Following(behind, ahead, rate)
                for follower, leader, rate in update.targets
                for behind, ahead in zip(follower.parameters(), leader.parameters(), strict=True)
            ]
            fused = any(network.kernels for network in networks_in(learner)) and _can_fuse(descents, followings)
            (_write_fused if fused else _write)(descents, followings, epsilon, learner.step)

            metrics = {f"loss/{name}": value for name, value in losses.items()}
            metrics |= {name: _member_mean(value) for name, value in update.metrics.items()}
            self.metric_names = list(metrics)
            return (torch.stack(list(metrics.values()), 1),)

    def _moments(self) -> dict[int, Any]:
        """By the identity of each trained parameter, which changes while the step is traced."""
        named = {name.replace(".", "/"): weight for name, weight in self.learner.named_parameters()}
        return {id(named[name]): moments for name, moments in self.adam.items()}


def _stored(*values: Tensor | None) -> list[Any]:
    """Stacked, these are worked out once. Left apart, the compiler repeats them for every weight."""
    given = iter(torch.stack(torch.broadcast_tensors(*(value for value in values if value is not None))))
    return [None if value is None else next(given) for value in values]


def _write(descents: Sequence[Descent], followings: Sequence[Following], epsilon: Tensor, step: Tensor) -> None:
    for weight, gradient, moments, rate, shrink in descents:
        if shrink is not None:
            weight.mul_(_like(1 - shrink, weight))
        weight.sub_(_like(rate, weight) * moments.direction(gradient, _like(epsilon, weight)))
    for behind, ahead, rate in followings:
        behind.add_(_like(rate, behind) * (ahead - behind))
    step.add_(1)


def _can_fuse(descents: Sequence[Descent], followings: Sequence[Following]) -> bool:
    """The kernel writes all tensors at once, so each must be written once, and follow a weight that no other does."""
    written_to = [*(each.weight for each in descents), *(each.behind for each in followings)]
    if not all(tensor.is_contiguous() for tensor in written_to):
        return False
    weights, leaders = {id(each.weight) for each in descents}, {id(each.ahead) for each in followings}
    return len(set(map(id, written_to))) == len(written_to) and len(leaders & weights) == len(followings)


def _write_fused(descents: Sequence[Descent], followings: Sequence[Following], epsilon: Tensor, step: Tensor) -> None:
    from leadline.engine.fused_adam import adam

    def for_each_member(value: Tensor | None) -> Tensor | None:
        return None if value is None else value.expand(step.shape).contiguous()

    weights, gradients, moments, rates, shrinks = map(list, zip(*descents, strict=True))
    followed = {id(ahead): (behind, for_each_member(rate)) for behind, ahead, rate in followings}
    followers, paces = map(list, zip(*(followed.get(id(weight), (None, None)) for weight in weights), strict=True))
    means, squares = [each.mean for each in moments], [each.square for each in moments]
    gradients, shrinks = [gradient.contiguous() for gradient in gradients], list(map(for_each_member, shrinks))
    adam(weights, gradients, means, squares, rates, shrinks, followers, paces, epsilon, step, *BETAS, NUDGE)


def _member_mean(value: Tensor) -> Tensor:
    return value.reshape(len(value), -1).float().mean(1)


def _like(per_member: Tensor, tensor: Tensor) -> Tensor:
    return per_member.view(-1, *[1] * (tensor.ndim - 1))
