"""The two forms of pessimism, each a small map from one imagined step to another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.schema import Array
from leadline.dynamics.model import NO_FLOOR, Step
from leadline.dynamics.trained import QUANTILE, THRESHOLD
from leadline.dynamics.uncertainty import Measure
from leadline.engine.config import Config, Fraction, Range, Weight


@dataclass(frozen=True)
class RewardRange:
    """What the logged rewards say about going on and about ending."""

    typical: float
    """The mean absolute reward."""
    lowest: float
    highest: float
    """The lowest and highest reward of a row that did not end its episode."""
    endings: Array
    """The rewards with which episodes ended."""

    @classmethod
    def of(cls, rewards: Array, terminals: Array, known_to_end: bool = False) -> Self:
        """If episodes are known to end though none did in the logs, an ending is taken to pay the mean reward."""
        going_on = rewards if terminals.all() else rewards[~terminals]
        endings = rewards.mean(keepdims=True) if known_to_end and not terminals.any() else rewards[terminals]
        return cls(float(np.abs(rewards).mean()), float(going_on.min()), float(going_on.max()), endings)

    def worst_value(self, discount: float) -> float:
        """No episode within this range is worth less."""
        return min(self.lowest, 0) / (1 - discount) + float(self.endings.min(initial=0))

    def best_value(self, discount: float) -> float:
        return max(self.highest, 0) / (1 - discount) + float(self.endings.max(initial=0))

    def failure_value(self, discount: float) -> float:
        """What failing is worth. An ending is a failure, not a goal, if going on well would have paid more."""
        failures = self.endings[self.endings < self.highest / (1 - discount)]
        return min(0.0, float(failures.max())) if len(failures) else NO_FLOOR


@dataclass(frozen=True)
class Stakes:
    """What pessimism is measured against, so that its settings have no units."""

    rewards: RewardRange
    held_out: Tensor
    """The quantiles of the uncertainty on held-out rows."""
    discount: float
    standardised: bool = True


@dataclass(frozen=True)
class Pessimism(Config):
    """As it stands, none. A form of it works out some `constants` for each member, and then maps each step."""

    uncertainty: str | Measure = "total"
    """The measure: total, epistemic, aleatoric, disagreement, max-std, max-covariance, or your own as module:name."""

    def ignored(self) -> set[str]:
        return {"uncertainty"} if type(self).apply is Pessimism.apply else set()

    def constants(self, stakes: Stakes) -> dict[str, float]:
        return {}

    def apply(self, step: Step, constants: Mapping[str, Tensor]) -> Step:
        """Each constant is shaped (population, 1)."""
        return step


class StepMap(nn.Module):
    """A form of pessimism with its constants, for one member until it is stacked."""

    def __init__(self, form: Pessimism, stakes: Stakes) -> None:
        super().__init__()
        self.form = form
        for name, value in form.constants(stakes).items():
            self.register_buffer(name, torch.tensor([[float(value)]]))

    def forward(self, step: Step) -> Step:
        return self.form.apply(step, dict(self.named_buffers()))


@dataclass(frozen=True)
class Penalty(Pessimism):
    """MOPO's form: each step costs a weight times its uncertainty beyond an allowance.

    Summed over a long future, that cost could make failing look better than going on. So it never pushes a critic's
    target below a floor.
    """

    penalty: Weight = 1.0
    """What each held-out mean of uncertainty costs, in typical rewards. Unstandardised: the paper's lambda."""
    allowance: Weight = 0.0
    """The uncertainty that costs nothing, as a multiple of its held-out mean."""
    floor: bool = True
    """Never let the penalty push a value below that of failing."""

    def constants(self, stakes: Stakes) -> dict[str, float]:
        usual = float(stakes.held_out.mean())
        return {
            "weight": self.penalty * (stakes.rewards.typical / usual if stakes.standardised else 1),
            "floor": stakes.rewards.failure_value(stakes.discount) if self.floor else NO_FLOOR,
            "allowance": self.allowance * usual,
        }

    def apply(self, step: Step, constants: Mapping[str, Tensor]) -> Step:
        penalties = constants["weight"] * (step.uncertainty - constants["allowance"]).clamp(min=0)
        return replace(step, penalties=penalties, floors=constants["floor"].expand_as(step.floors))


@dataclass(frozen=True)
class Halt(Pessimism):
    """MOReL's form: a step more uncertain than a threshold leads to an absorbing state, worse than any logged one."""

    quantile: Fraction = QUANTILE
    """The reference for the threshold is this quantile of the uncertainty on held-out rows."""
    threshold: Weight = THRESHOLD
    """A step is unknown if its uncertainty is over this multiple of the reference."""
    hazard: Annotated[float, Range(0, 1)] = 0.0
    """The chance that a step just below the threshold halts too. It falls with the square of the uncertainty."""
    margin: Weight = 0.1
    """How far HALT's reward lies below the worst logged one, in typical rewards. Unstandardised: in raw units."""

    def constants(self, stakes: Stakes) -> dict[str, float]:
        margin = self.margin * (stakes.rewards.typical if stakes.standardised else 1)
        return {
            "threshold": self.threshold * float(stakes.held_out.quantile(self.quantile)),
            "value": stakes.rewards.worst_value(stakes.discount) - margin / (1 - stakes.discount),
        }

    def apply(self, step: Step, constants: Mapping[str, Tensor]) -> Step:
        known = step.uncertainty <= constants["threshold"]
        nearness = torch.where(known, step.uncertainty, 0) / (constants["threshold"] + 1e-30)
        chance = torch.where(known, self.hazard * nearness.square(), 1)
        return replace(
            step,
            terminals=torch.where(known, step.terminals + chance * (1 - step.terminals), 1),
            penalties=(1 - chance) * step.penalties + chance * (step.rewards - constants["value"]),
            halted=chance,
        )


@dataclass(frozen=True)
class PenaltyOrHalt(Penalty):
    """For methods that leave the form to the user."""

    form: Literal["penalty", "halt"] = "penalty"
    """The form of pessimism: MOPO's or MOReL's."""
    quantile: Fraction = Halt.quantile
    """For halting: the quantile of held-out uncertainty that is the reference."""
    threshold: Weight = Halt.threshold
    """For halting: a step is unknown beyond this multiple of the reference."""
    margin: Weight = Halt.margin
    """For halting: how far HALT's reward lies below the worst logged one."""

    @cached_property
    def chosen(self) -> Pessimism:
        form = Penalty() if self.form == "penalty" else Halt()
        return form.changed({name: getattr(self, name) for name in form.hints() if name in self.hints()})

    def ignored(self) -> set[str]:
        return self.hints().keys() - {"form", *self.chosen.hints()}

    def constants(self, stakes: Stakes) -> dict[str, float]:
        return self.chosen.constants(stakes)

    def apply(self, step: Step, constants: Mapping[str, Tensor]) -> Step:
        return self.chosen.apply(step, constants)
