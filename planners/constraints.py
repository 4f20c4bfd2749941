"""Limits and travel as constraints: each has a cost, a budget, and a weight that adapts until the budget is kept."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics.formulas import StepFormula, held_scale, logged_steps, unscaled
from leadline.dynamics.model import Convert
from leadline.engine.transitions import Transitions

# A policy aims to break a limit at most this share as often as the logs did, or at this rate if that is more.
SAFER, LEAST_RATE = 0.1, 1e-4
# A limit starts to cost this many of its margin's standard deviations before it is broken.
SOFTNESS = 0.02
# It aims this far below the most travel allowed.
TRAVEL_AIM = 0.85
MOST_ROWS = 100_000


class Constraints(nn.Module):
    """A step's costs are whether it breaks each limit, and how far it moves each action, in units of the budget."""

    softness: Tensor
    budgets: Tensor
    switches: Tensor
    log_weights: Tensor
    """Of each constraint, in typical rewards."""

    def __init__(self, data: Dataset, schema: Schema, scaling: Scaling, members: int) -> None:
        super().__init__()
        self.limits = nn.ModuleList(StepFormula(text, schema, scaling, held_scale(data)) for text in schema.limits)
        self.previous, self.limits_travel = schema.previous_actions, bool(schema.max_travel)
        self.typical = float(np.abs(scaling.rewards.apply(data.rewards)).mean())
        rows = logged_steps(data, evenly(np.arange(len(data)), MOST_ROWS)) if schema.limits else []
        margins = [StepFormula(text, schema, unscaled(schema)).margin(*rows) for text in schema.limits]
        budgets = [max(SAFER * float((margin < 0).double().mean()), LEAST_RATE) for margin in margins]
        softness = [SOFTNESS * float(margin.std()) + 1e-9 for margin in margins]
        if self.limits_travel:
            self.to_actions = Convert(scaling.observations[self.previous], scaling.actions)
            self.register_buffer("switches", torch.tensor([[schema.stepped]]), persistent=False)
            budgets += (TRAVEL_AIM * np.array(schema.max_travel) * scaling.actions.gain).clip(min=1e-6).tolist()
        first = [0.0] * len(margins) + [math.log(0.05)] * len(schema.max_travel)
        self.register_buffer("softness", torch.tensor([[softness]]), persistent=False)
        self.register_buffer("budgets", torch.tensor([[budgets]]), persistent=False)
        self.register_buffer("log_weights", torch.tensor([[first]]).repeat(members, 1, 1))

    def __len__(self) -> int:
        return self.budgets.shape[-1]

    def forward(self, step: Transitions) -> tuple[Tensor, Tensor]:
        """Each constraint's use of its budget, and a smooth stand-in to charge for. Both are (population, batch, n)."""
        used, smooth = [], []
        if self.limits:
            seen = step.observations, step.actions, step.next_observations
            margins = torch.stack([limit.margin(*seen).float() for limit in self.limits], -1)  # type: ignore[operator]
            used.append((margins < 0).float())
            smooth.append(torch.log1p(nn.functional.softplus(-margins / self.softness)))
        if self.limits_travel:
            used.append((step.actions - self.to_actions(step.observations[..., self.previous])).abs())
            # A switch has no slope. Its made-up one would bend the other actions to keep it still.
            moved = torch.where(self.switches, used[-1].detach(), used[-1])
            smooth.append(moved / self.budgets[..., len(self.limits) :])
        return torch.cat(used, -1) / self.budgets, torch.cat(smooth, -1)

    def charge(self, smooth: Tensor) -> Tensor:
        return self.typical * (self.log_weights.exp() * smooth).sum(-1)

    @torch.no_grad()
    def adapt(self, used: Tensor, rate: float) -> None:
        """`used` is the mean use of each budget. Rare violations come in bursts, so one may count for several steps."""
        self.log_weights.copy_((self.log_weights + rate * (used[:, None] - 1).clamp(max=5)).clamp(-7, 4))
