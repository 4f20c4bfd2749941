"""Which methods can learn online, and with what settings and schedule."""

import math

from leadline.data.columns import MIN_ROWS
from leadline.data.dataset import Dataset
from leadline.engine.record import Online
from leadline.engine.runtime import Runtime
from leadline.errors import InputError
from leadline.evaluation.simulator import Env
from leadline.jobs.methods import METHODS, built_in
from leadline.jobs.online.agent import RANDOM_STEPS, Agent, on_policy, updates_by
from leadline.jobs.online.experience import Experience, schema_of
from leadline.planners.for_data import for_size
from leadline.planners.mpc import Planning
from leadline.planners.policy_gradient import A2CConfig
from leadline.planners.rollouts import Rollouts
from leadline.policies.method import Method, Rows
from leadline.policies.sac import sac

# Steps between rounds of learning, without a model and with one, and the model's updates in each.
ROUND, MODEL_ROUND, MODEL_UPDATES = 100, 1_000, 400
UPDATES_IN_A_MODEL, WORKERS = 2, 4

FROM_NOTHING: dict[str, float] = {"cloning": 0, "temperature": 0.05, "entropy_backup": 1}
# Real steps now show a policy its mistakes, so rollouts need not look far for them, nor the policy keep to the logs.
IN_A_MODEL = {"cloning": 0, "horizon": 5, "jolt": 0, "penalty": 0.3, "discount": 0.99, "target_rate": 0.02}
# At its offline rates, a trained policy wanders by more than it gains.
IN_A_MODEL |= {"actor_rate": 3e-4, "actor_anneal": 1, "critic_anneal": 1}
# It may come to earn more than any step has yet.
IN_A_MODEL |= {"ceiling": False}
ON_POLICY: dict[str, float] = {"real_share": 1, "cloning": 0, "batch_size": 32, "segment": 32}
ON_POLICY_FROM_NOTHING = {"width": 64, "actor_rate": 1e-3, "critic_rate": 3e-3}


def suited_to_online(method: Method, from_nothing: bool, logs: Dataset | None = None) -> Method:
    """An off-policy method keeps any setting that was chosen: all but a built-in method's own defaults."""
    has_critic = "discount" in method.hints() and not isinstance(method, Planning)
    if not has_critic or not (type(method.source) is Rows or isinstance(method.source, Rollouts) or on_policy(method)):
        raise InputError(
            f"{method.name} cannot learn online. Name a --method that trains a policy with a critic, or else `collect` "
            "with the run's policy and then `train --init`."
        )
    if on_policy(method):
        wanted = ON_POLICY | (ON_POLICY_FROM_NOTHING if from_nothing else {})
        wanted |= {"trace": 0.95} if method.values().get("trace") == A2CConfig.trace else {}
        return method.changed({name: value for name, value in wanted.items() if name in method.hints()})
    wanted = {**(IN_A_MODEL if method.model_based else {}), **(FROM_NOTHING if from_nothing else {})}
    own, usual = method.values(), built_in(method.name).values() if method.name in METHODS else {}
    sized = usual | (for_size(logs, usual.get("penalty", 0)) if logs and method.in_plant else {})
    untouched = [name for name in wanted if name in usual and own[name] in (usual[name], sized[name])]
    return method.changed({name: wanted[name] for name in untouched})


def sac_from_nothing(env: Env, steps: int, seed: int, runtime: Runtime) -> Agent:
    method, schema = suited_to_online(sac, from_nothing=True), schema_of(env)
    plan = plan_for(method, steps)
    return Agent(method, seed, plan, runtime, schema, Experience.of(plan, schema))


def plan_for(
    method: Method,
    steps: int,
    every: int | None = None,
    updates: float | None = None,
    workers: int | None = None,
    checks: int = 0,
    from_nothing: bool = True,
) -> Online:
    if workers is not None and method.name != "a3c":
        raise InputError(f"Only a3c has workers, and {method.name} does not. Leave out --workers.")
    if on_policy(method):
        if every is not None or updates is not None or method.model_based:
            raise InputError(
                f"Online, {method.name} makes one update from each --batch-size real steps. Leave out --every, "
                "--updates and --real-share."
            )
        every = method.config.batch_size
    for name, value in (("steps", steps), ("every", every), ("updates", updates), ("workers", workers)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0, not {value}.")
    if from_nothing and steps <= RANDOM_STEPS:
        raise InputError(f"{method.name} starts with {RANDOM_STEPS} random steps, so it needs more, not {steps}.")
    if steps < MIN_ROWS:
        raise InputError(f"--steps must be at least {MIN_ROWS}, not {steps}.")
    plan = Online(
        steps=int(steps),
        every=int(every or (MODEL_ROUND if method.model_based else ROUND)),
        updates=float(updates or (UPDATES_IN_A_MODEL if method.model_based else 1)),
        random=RANDOM_STEPS * from_nothing,
        workers=int(workers or WORKERS) * (method.name == "a3c"),
        checks=int(checks),
    )
    if updates_by(steps, plan, method) < 1:
        raise InputError(f"{steps} steps are too few for {method.name} to learn from. Raise --steps.")
    return plan
