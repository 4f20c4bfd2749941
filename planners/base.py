"""What model-based methods share: a form of pessimism, and for some a learner that consults the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol, runtime_checkable

from torch import Tensor, nn

from leadline.data.scaling import Scaling
from leadline.dynamics.gaussian.ensemble import QUANTILE, THRESHOLD, Ensemble
from leadline.dynamics.mdp import NO_FLOOR, LearnedMDP, TerminationRule
from leadline.dynamics.pessimism import Halt, Penalty, RewardRange
from leadline.dynamics.uncertainty import Measure
from leadline.engine.config import Fraction, Weight
from leadline.policies.base import CriticConfig


@dataclass(frozen=True)
class ModelConfig(CriticConfig):
    """The settings of a method that uses an ensemble."""

    uncertainty: Measure = "total"
    """The measure that drives pessimism."""

    @property
    def model_based(self) -> bool:
        return True

    def mdp(self, ensemble: Ensemble, scaling: Scaling, rule: TerminationRule | None) -> LearnedMDP:
        return LearnedMDP(ensemble, scaling, self.uncertainty, self.standardise, rule)

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> nn.Module:
        """The map from a step to its pessimistic form, given the quantiles of the uncertainty on held-out rows."""
        return nn.Identity()


@dataclass(frozen=True)
class PenaltyConfig(ModelConfig):
    penalty: Weight = 1.0
    """What each held-out mean of uncertainty costs, in typical rewards. Unstandardised: the paper's lambda."""
    allowance: Weight = 0.0
    """The uncertainty that costs nothing, as a multiple of its held-out mean."""
    floor: bool = True
    """Never let the penalty push a value below that of failing."""

    FORMERLY: ClassVar[Mapping[str, Any]] = {"allowance": 0}

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> nn.Module:
        unit = rewards.typical / float(held_out.mean()) if self.standardise else 1
        floor = rewards.failure_value(self.discount) if self.floor else NO_FLOOR
        return Penalty(self.penalty * unit, floor, self.allowance * float(held_out.mean()))


@dataclass(frozen=True)
class HaltConfig(ModelConfig):
    quantile: Fraction = QUANTILE
    """The reference for the threshold is this quantile of the uncertainty on held-out rows."""
    threshold: Weight = THRESHOLD
    """A step is unknown if its uncertainty is over this multiple of the reference."""
    margin: Weight = 0.1
    """How far HALT's reward lies below the worst logged one, in typical rewards. Unstandardised: in raw units."""

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> nn.Module:
        margin = self.margin * (rewards.typical if self.standardise else 1)
        value = rewards.worst_value(self.discount) - margin / (1 - self.discount)
        return Halt(self.threshold * float(held_out.quantile(self.quantile)), value)


@dataclass(frozen=True)
class EitherConfig(PenaltyConfig, HaltConfig):
    form: Literal["penalty", "halt"] = "penalty"
    """The form of pessimism: MOPO's or MOReL's."""

    def pessimism(self, rewards: RewardRange, held_out: Tensor) -> nn.Module:
        form: Any = PenaltyConfig if self.form == "penalty" else HaltConfig
        made: nn.Module = form.pessimism(self, rewards, held_out)
        return made


@runtime_checkable
class ConsultsModel(Protocol):
    """A learner that needs the model itself, and not only rows imagined in it."""

    def attach(self, mdp: LearnedMDP, pessimism: nn.Module) -> None:
        """Called once the population is stacked, and before it trains or loads."""
