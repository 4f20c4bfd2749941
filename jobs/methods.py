"""The methods that `train` offers. Their code is imported on use, so that listing them is quick."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from leadline.errors import InputError
from leadline.parts import Using, chosen, name_of, needed, offered

if TYPE_CHECKING:
    from leadline.data.dataset import Dataset
    from leadline.data.schema import Schema
    from leadline.engine.population import Population
    from leadline.policies.method import Method

# The module that exports each one under its own name, and what it is.
METHODS = {
    "mopo": ("planners.mopo", "SAC in a learned model whose rewards are lowered by its uncertainty"),
    "morel": ("planners.morel", "SAC in a learned model that halts wherever it is uncertain"),
    "mobile": ("planners.mobile", "SAC in a learned model, penalised where its members disagree about value"),
    "combo": ("planners.combo", "CQL on logged and imagined rows"),
    "rambo": ("planners.rambo", "SAC in a learned model that is trained against it"),
    "mppi": ("planners.mpc", "plan each action in the model, by a weighted mean of random plans"),
    "cem": ("planners.mpc", "plan each action in the model, by refitting to the best random plans"),
    "a2c": ("planners.policy_gradient", "advantage actor-critic in a pessimistic model, or on logged episodes alone"),
    "reinforce": ("planners.policy_gradient", "a2c with sampled returns in place of the critic's"),
    "gradient": ("planners.gradient", "follow the model's own gradient through many steps, starting from a tuned PID"),
    "pid": ("planners.pid", "a PID with feedforward for each loop, tuned in the model"),
    "clone": ("policies.clone", "copy a feedback controller: an exact linear law, and a network for the rest"),
    "bc": ("policies.bc", "copy the logged actions, or only the best episodes'"),
    "sac": ("policies.sac", "soft actor-critic on the logged rows alone, with a pull towards their actions"),
    "td3-bc": ("policies.td3_bc", "TD3 with a pull towards logged actions"),
    "rebrac": ("policies.rebrac", "td3-bc whose critic also pays for leaving the logged actions"),
    "iql": ("policies.iql", "value only logged actions, and copy the better ones"),
    "awac": ("policies.awac", "copy logged actions in proportion to their advantage"),
    "cql": ("policies.cql", "push down the values of actions that were not logged"),
    "bcq": ("policies.bcq", "choose the best among actions like the logged ones"),
    "bear": ("policies.bear", "stay within the support of the logged actions"),
    "brac": ("policies.brac", "pay for diverging from a fitted copy of the logging policy"),
    "sac-n": ("policies.sac_n", "SAC that believes the lowest of many critics"),
    "edac": ("policies.sac_n", "sac-n with fewer critics, kept diverse"),
    "dqn": ("policies.dqn", "Double DQN on the logged rows (discrete actions)"),
    "ensemble-dqn": ("policies.dqn", "DQN with many heads, acting on their mean (discrete actions)"),
    "rem": ("policies.dqn", "DQN trained on random mixtures of its heads (discrete actions)"),
}

# With those that only `online` offers.
ALL_METHODS = METHODS | {"a3c": ("planners.policy_gradient", "a2c, played and updated by asynchronous workers")}


def built_in(name: str) -> Method:
    method: Method = getattr(import_module(f"leadline.{ALL_METHODS[name][0]}"), name.replace("-", "_"))
    return method


def online_method(method: str | Method) -> Method:
    return built_in(method) if isinstance(method, str) and method in ALL_METHODS else choose_method(method)


def choose_method(method: str | Method) -> Method:
    """From a name, a `module:name` or a `Method`."""
    from leadline.policies.method import Method

    found = chosen("method", method, ALL_METHODS)
    if name_of(found) in ALL_METHODS.keys() - METHODS.keys():
        raise InputError(f"{name_of(found)} learns in an environment: use `leadline online --method {name_of(found)}`.")
    if isinstance(found, str):
        return built_in(found)
    if not isinstance(found, Method):
        raise InputError(f"{name_of(found)} is not a leadline.Method. The manual's page on extending shows one.")
    if found.name in ("auto", "dynamics") or (found.name in METHODS and _form(found) != _form(built_in(found.name))):
        raise InputError(f"{found.name!r} is a built-in name, but this method has other parts. Give it its own name.")
    return found


def _form(method: Method) -> list[object]:
    """All that its settings do not say."""
    return [type(method), method.learner, method.discrete_learner, *map(type, method.parts().values())]


def configured(method: Method, settings: Mapping[str, Any]) -> Method:
    """With the settings that a user gave, among which a measure may be their own."""
    from leadline.dynamics.uncertainty import MEASURES, check_measure

    method = method.changed(settings)
    if method.pessimism is None:
        return method
    measure = chosen("uncertainty", method.pessimism.uncertainty, MEASURES)
    check_measure(measure)
    return method.changed({"uncertainty": name_of(measure) if name_of(measure) in MEASURES else measure})


def suited_to(method: Method, data: Dataset, plant: bool, given: Collection[str] = ()) -> Method:
    """With the defaults that follow from the data, except for settings that were given or changed in the method.

    `plant` says whether its model is a plant's.
    """
    from leadline.planners.for_data import for_endings, for_size

    if method.in_plant is None:
        return method
    known = next((each for each in map(built_in, METHODS) if each.in_plant is method.in_plant), None)
    own, usual = method.values(), (known or method).values()
    wanted = dict(method.in_plant(data)) if plant else {}
    if known and not plant:
        wanted = for_endings(data, usual["discount"], usual["target_rate"]) | for_size(data, usual.get("penalty", 0))
    untouched = [name for name, value in usual.items() if name not in given and own.get(name) == value]
    return method.changed({name: value for name, value in wanted.items() if name in untouched})


def stored_method(name: str, settings: Mapping[str, Any], using: Using = ()) -> Method:
    """As a run recorded it. A measure that nobody offers stays a name, since few policies need theirs to act."""
    from leadline.dynamics.uncertainty import MEASURES

    method = built_in(name) if name in ALL_METHODS else choose_method(needed("method", name, using))
    if method.pessimism is not None and (measure := str(settings.get("uncertainty"))) not in MEASURES:
        settings = {**settings, "uncertainty": offered(measure, [*using, method.pessimism.uncertainty]) or measure}
    return method.changed(settings)


def check_learner(method: Method, schema: Schema) -> None:
    if method.learner_for(schema) is None:
        kind = "discrete" if schema.discrete else "continuous"
        able = ", ".join(name for name in METHODS if built_in(name).learner_for(schema))
        raise InputError(f"The data has {kind} actions, which {method.name} cannot learn. These methods can: {able}.")


def refuse_ignored(usual: Method, population: Population[Method], schema: Schema) -> None:
    """Refuse what the user changed or swept, if it has no effect on any member."""
    ignored = set.intersection(*(each.ignored_on(schema) for each in population.configs))
    whose = f"{usual.name}, with {'discrete' if schema.discrete else 'continuous'} actions and these other settings"
    usual.refuse(ignored, population.config.values(), population.members[0].settings, whose)
