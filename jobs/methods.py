"""The methods that `train` offers. Their code is imported on use, so that listing them is quick."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from leadline.errors import InputError, unknown

if TYPE_CHECKING:
    from leadline.policies.base import PolicyConfig, PolicyLearner


@dataclass(frozen=True)
class Method:
    """Classes are named as `module:Class`, within the package."""

    summary: str
    config: str
    continuous: str | None
    discrete: str | None


_SAC, _DISCRETE_SAC = "policies.sac:SAC", "policies.discrete_sac:DiscreteSAC"
_GRADIENT = "planners.policy_gradient:PolicyGradient"
METHODS = {
    "mopo": Method(
        "SAC in a learned model whose rewards are lowered by its uncertainty",
        "planners.mopo:MOPOConfig", _SAC, _DISCRETE_SAC,
    ),
    "morel": Method(
        "SAC in a learned model that halts wherever it is uncertain",
        "planners.morel:MOReLConfig", _SAC, _DISCRETE_SAC,
    ),
    "mobile": Method(
        "SAC in a learned model, penalised where its members disagree about value",
        "planners.mobile:MOBILEConfig", "planners.mobile:MOBILE", None,
    ),
    "combo": Method(
        "CQL on logged and imagined rows",
        "planners.combo:COMBOConfig", "policies.cql:CQL", None,
    ),
    "rambo": Method(
        "SAC in a learned model that is trained against it",
        "planners.rambo:RAMBOConfig", "planners.rambo:RAMBO", None,
    ),
    "mppi": Method(
        "plan each action in the model, by a weighted mean of random plans",
        "planners.mpc:MPPIConfig", "planners.mpc:MPC", None,
    ),
    "cem": Method(
        "plan each action in the model, by refitting to the best random plans",
        "planners.mpc:CEMConfig", "planners.mpc:MPC", None,
    ),
    "a2c": Method(
        "advantage actor-critic in a pessimistic model, or on logged episodes alone",
        "planners.policy_gradient:A2CConfig", _GRADIENT, _GRADIENT,
    ),
    "reinforce": Method(
        "a2c with sampled returns in place of the critic's",
        "planners.policy_gradient:ReinforceConfig", _GRADIENT, _GRADIENT,
    ),
    "bc": Method(
        "copy the logged actions, or only the best episodes'",
        "policies.bc:BCConfig", "policies.bc:BC", "policies.bc:BC",
    ),
    "sac": Method(
        "soft actor-critic on the logged rows alone, with a pull towards their actions",
        "policies.sac:SACConfig", _SAC, _DISCRETE_SAC,
    ),
    "td3-bc": Method(
        "TD3 with a pull towards logged actions",
        "policies.td3_bc:TD3BCConfig", "policies.td3_bc:TD3BC", None,
    ),
    "rebrac": Method(
        "td3-bc whose critic also pays for leaving the logged actions",
        "policies.rebrac:ReBRACConfig", "policies.rebrac:ReBRAC", None,
    ),
    "iql": Method(
        "value only logged actions, and copy the better ones",
        "policies.iql:IQLConfig", "policies.iql:IQL", None,
    ),
    "awac": Method(
        "copy logged actions in proportion to their advantage",
        "policies.awac:AWACConfig", "policies.awac:AWAC", None,
    ),
    "cql": Method(
        "push down the values of actions that were not logged",
        "policies.cql:CQLConfig", "policies.cql:CQL", "policies.cql:DiscreteCQL",
    ),
    "bcq": Method(
        "choose the best among actions like the logged ones",
        "policies.bcq:BCQConfig", "policies.bcq:BCQ", "policies.bcq:DiscreteBCQ",
    ),
    "bear": Method(
        "stay within the support of the logged actions",
        "policies.bear:BEARConfig", "policies.bear:BEAR", None,
    ),
    "brac": Method(
        "pay for diverging from a fitted copy of the logging policy",
        "policies.brac:BRACConfig", "policies.brac:BRAC", None,
    ),
    "sac-n": Method(
        "SAC that believes the lowest of many critics",
        "policies.sac_n:SACNConfig", _SAC, None,
    ),
    "edac": Method(
        "sac-n with fewer critics, kept diverse",
        "policies.sac_n:EDACConfig", "policies.sac_n:EDAC", None,
    ),
    "dqn": Method(
        "Double DQN on the logged rows (discrete actions)",
        "policies.base:CriticConfig", None, "policies.dqn:DQN",
    ),
    "ensemble-dqn": Method(
        "DQN with many heads, acting on their mean (discrete actions)",
        "policies.dqn:EnsembleDQNConfig", None, "policies.dqn:DQN",
    ),
    "rem": Method(
        "DQN trained on random mixtures of its heads (discrete actions)",
        "policies.dqn:EnsembleDQNConfig", None, "policies.dqn:REM",
    ),
}  # fmt: skip


def config_class(method: str) -> type[PolicyConfig]:
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    found: type[PolicyConfig] = resolve_name(f"leadline.{METHODS[method].config}")
    return found


def learner_class(method: str, discrete: bool) -> type[PolicyLearner[Any]]:
    """The dataset's action type picks the variant."""
    kind = "discrete" if discrete else "continuous"
    if (name := getattr(METHODS[method], kind)) is None:
        able = ", ".join(other for other, entry in METHODS.items() if getattr(entry, kind))
        raise InputError(f"The data has {kind} actions, which {method} cannot learn. These methods can: {able}.")
    found: type[PolicyLearner[Any]] = resolve_name(f"leadline.{name}")
    return found
