"""An actor that tries many plans in the model before each action."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import torch
from einops import rearrange
from torch import Tensor, nn

from leadline.dynamics.model import Model, Step, ran_away
from leadline.dynamics.pessimism import StepMap
from leadline.engine.config import Fraction, Range, Size, Weight
from leadline.engine.noise import Noise, streams
from leadline.engine.population import Settings
from leadline.engine.runtime import Runtime
from leadline.engine.scan import Scan
from leadline.engine.spaces import Space
from leadline.engine.transitions import Transitions
from leadline.policies.iql import IQLConfig
from leadline.policies.networks import Actor, Episode, PlainGaussianActor

COLD_ITERATIONS, GPU_ROWS = 2, 64


@dataclass(frozen=True)
class PlanningConfig(IQLConfig):
    steps: Size = 10_000
    """Updates of the cloned policy and the value."""
    horizon: Annotated[int, Range(1, 10_000)] = 12
    """Steps in each plan."""
    candidates: Annotated[int, Range(2, 1_000_000)] = 64
    """Plans tried in each round."""
    iterations: Annotated[int, Range(1)] = 1
    """Rounds of candidates for each action. A first step, with no earlier plan to start from, takes two more."""
    spread: Weight = 1.0
    """How far candidates stray, in standard deviations of the cloned policy."""
    smoothing: Fraction = 0.8
    """The correlation between a candidate's offsets at one step and the next."""

    def refit(self, plans: Tensor, returns: Tensor, spread: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
        """The next round's mean and spread, from plans shaped (population, row, candidate, step, action)."""
        raise NotImplementedError


class Ahead(nn.Module):
    """One step of every candidate: the cloned action plus its offset, and the elites' mean outcome."""

    states: Tensor

    def __init__(self, prior: Actor, model: Model, like: Tensor) -> None:
        super().__init__()
        self.prior, self.model = prior, model
        self.register_buffer("states", torch.zeros_like(like))

    def forward(self, offsets: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        now = self.model.observe(self.states)
        step, following = self.model.step(self.states, (self.prior(now) + offsets).clamp(-1, 1), None)
        rows, lost = step.pack(), ran_away(step.next_observations, torch.zeros_like(now))
        self.states.copy_(torch.where(lost[..., None], self.states, following))
        return rows, step.uncertainty


class Planner(Actor):
    """Calling it plans from nothing. Within an `episode`, each plan starts from what is left of the one before.

    Its random draws depend on nothing but the step, so it is repeatable.
    """

    plans = True

    def __init__(
        self,
        config: PlanningConfig,
        space: Space,
        settings: Settings,
        prior: PlainGaussianActor,
        value: nn.Module,
        model: Model,
        pessimism: StepMap,
    ) -> None:
        super().__init__()
        self.config, self.space, self.settings, self.runtime = config, space, copy.deepcopy(settings), Runtime()
        self.prior, self.value, self.model, self.pessimism = prior, value, model, pessimism
        self.reward: Callable[[Transitions], Tensor] | None = None
        """Replaces the learned reward. The learned value then no longer applies, and plans end at their last step."""
        self.scans: dict[int, Scan] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code is bound to this object's tensors, so a copy makes its own."""
        return vars(self) | {"scans": {}}

    def run_on(self, runtime: Runtime) -> None:
        self.runtime = runtime.on("cpu")

    def forward(self, observations: Tensor) -> Tensor:
        return self.episode()(observations, None)

    def episode(self) -> Episode:
        left: Tensor | None = None
        step = 0

        def act(observations: Tensor, live: Tensor | None) -> Tensor:
            nonlocal left, step
            observations, iterations = observations.to(self.runtime.device), self.config.iterations
            if left is None:
                shape = *observations.shape[:2], 1, self.config.horizon, self.prior.log_std.shape[-1]
                left, iterations = observations.new_zeros(shape), iterations + COLD_ITERATIONS
            # A CPU gains nothing from more than one row's candidates at once, and would compile for each count.
            together, plans = GPU_ROWS if self.runtime.cuda else 1, left.clone()
            for first in range(0, observations.shape[1], together):
                rows = slice(first, first + together)
                if live is None or live[:, rows].any():
                    plans[:, rows] = self.search(observations[:, rows], left[:, rows], iterations, step)
            left, step = nn.functional.pad(plans[..., 1:, :], (0, 0, 0, 1)), step + 1
            actions: Tensor = (self.prior(observations) + plans[:, :, 0, 0]).clamp(-1, 1)
            return actions.cpu()

        return act

    def search(self, observations: Tensor, mean: Tensor, iterations: int, step: int) -> Tensor:
        config, settings = self.config, self.settings
        deviation = settings.spread[..., None] * self.prior.log_std.clamp(-5, 2).exp()
        spread, lags = deviation[:, :, None, None], torch.arange(config.horizon, device=mean.device)
        lags = lags[:, None] - lags
        smooth = nn.functional.normalize((lags >= 0) * settings.smoothing[..., None] ** lags.abs(), dim=-1)
        (generator,) = streams([0], "plan", step, mean.device)
        for _ in range(iterations):
            draws = torch.randn(config.candidates, *mean.shape[-2:], generator=generator, device=mean.device)
            draws[0] = 0  # The plan so far is a candidate too.
            plans = (mean + spread * (smooth[:, None, None] @ draws)).clamp(-2, 2)
            mean, spread = config.refit(plans, self.returns(observations, plans), spread, settings)
        return mean

    def returns(self, observations: Tensor, plans: Tensor) -> Tensor:
        """The pessimistic worth of each plan, shaped (population, row, candidate)."""
        starts = self.model.start(observations, None, None).repeat_interleave(self.config.candidates, 1)
        offsets = rearrange(plans, "p row candidate t a -> t p (row candidate) a").contiguous()
        scan = self._scan(starts, offsets[0])
        assert isinstance(scan.step, Ahead)
        scan.step.states.copy_(starts)
        members = range(len(starts))
        rows, uncertainty = scan(offsets, [torch.Generator(starts.device)] * len(members), members)

        logged = Transitions.unpack(rows, self.space)
        zeros = torch.zeros_like(uncertainty)
        steps = Step(**vars(logged), uncertainty=uncertainty, halted=zeros, cut=zeros)
        if self.reward is None:
            values: Tensor = self.value(steps.next_observations[-1, :, None])[:, 0, :, 0]
        else:
            steps, values = replace(steps, rewards=self.reward(steps)), torch.zeros_like(uncertainty[0])
        columns = [column.unbind() for column in vars(self.pessimism(steps)).values()]
        for one in reversed(list(zip(*columns, strict=True))):
            values = Step(*one).backup(values, self.settings.discount)
        return values.nan_to_num(-1e30).view(plans.shape[:3])

    def _scan(self, starts: Tensor, offsets: Tensor) -> Scan:
        if (lanes := starts.shape[1]) not in self.scans:
            with torch.inference_mode(False):
                self.scans[lanes] = Scan(Ahead(self.prior, self.model, starts), offsets.clone(), self.runtime)
        return self.scans[lanes]
