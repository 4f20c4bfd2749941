"""SAC-N and EDAC (An et al. 2021, arXiv 2110.01548): the lowest of many critics is pessimistic where they disagree.

EDAC needs fewer critics, because it pushes their gradients with respect to the action apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor

from leadline.engine.config import Range, Weight
from leadline.engine.layers import networks_in
from leadline.engine.noise import Noise
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.losses import gradient_agreement, td_error
from leadline.policies.method import Method
from leadline.policies.sac import SAC, SACConfig


@dataclass(frozen=True)
class SACNConfig(SACConfig):
    critics: Annotated[int, Range(2)] = 10
    """Critics, of which the lowest counts."""
    cloning: Weight = 0.0
    """The pull towards logged actions, relative to mean |Q|. It weakens where the logs try actions widely."""

    PAPER: ClassVar[Mapping[str, Any]] = {**SACConfig.PAPER, "steps": 3_000_000, "depth": 3}


@dataclass(frozen=True)
class EDACConfig(SACNConfig):
    critics: Annotated[int, Range(2)] = 5
    """Critics, of which the lowest counts."""
    diversity: Weight = 0.001
    """The weight on agreement between the critics' action gradients: the paper's eta."""

    PAPER: ClassVar[Mapping[str, Any]] = {**SACNConfig.PAPER, "critics": 10, "diversity": 1}


class EDAC(SAC[EDACConfig]):
    def __init__(self, config: EDACConfig, space: Space) -> None:
        super().__init__(config, space)
        for network in networks_in(self.critics):
            network.fusable = False  # The loss needs second derivatives.

    def fit_critics(self, batch: Transitions, target: Tensor, noise: Noise) -> Tensor:
        inputs = torch.cat([batch.observations, batch.actions], -1)
        inputs = inputs[:, None].repeat(1, self.config.critics, 1, 1).requires_grad_()  # A copy for each critic.
        q = self.critics.network(inputs).squeeze(-1)
        (gradients,) = torch.autograd.grad(q.sum(), inputs, create_graph=True)
        agreement = gradient_agreement(gradients[..., self.space.observations :])
        return td_error(q, target).sum(1) + self.settings.diversity * agreement


sac_n = Method("sac-n", SACNConfig(), SAC)
edac = Method("edac", EDACConfig(), EDAC)
