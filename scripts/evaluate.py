"""`leadline evaluate`."""

from pathlib import Path
from typing import Any

import gymnasium

from leadline.console import say, show_json
from leadline.data import tasks
from leadline.data.relabel import reward_formula
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.evaluation.simulator import simulate
from leadline.scripts.loading import RunPath, load_policies
from leadline.scripts.results import show_policies


def evaluate(
    run: RunPath, env: str | None = None, episodes: int = 10, seed: int = 0, json: bool = False
) -> dict[str, Any]:
    """Measure a run's final policies in a simulator.

    Args:
        run: The run's folder.
        env: A Gymnasium environment. By default the run's own, or the one that its dataset names.
        episodes: Episodes for each member.
        seed: Decides the starting states, which all members share.
        json: Print JSON instead of a table.
    """
    folder = RunFolder(Path(run))
    record, (policies, about) = folder.config, load_policies(run)
    # A name read from a file is used only if it is registered: `module:Name` would import that module.
    env = env or next((name for name in (record["env"], record["data"]["env"]) if name in gymnasium.registry), None)
    if env is None:
        raise InputError("Name the environment in which to measure this run, with --env.")
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}.")
    if not folder.finished:
        say("This run is not finished, so these are its latest policies and not its final ones.")

    formula = record["relabelled"] and record["data"]["source"] and record["data"]["source"]["options"]["reward"]
    if record["relabelled"] and not formula:
        say("This run's data was relabelled in Python, but these returns are of the environment's own reward.")
    new_reward = reward_formula(formula, policies.schema) if formula else None
    returns = simulate(policies, env, episodes, seed, new_reward=new_reward).returns
    reference = record["reference_scores"] if record["own_reference"] else tasks.reference_scores(env)

    members = []
    for member, played in zip(about["members"], returns, strict=True):
        mean = None if member["diverged"] else float(played.mean())
        members.append(
            {"method": about["method"], "settings": about["settings"] | member["swept"], **member}
            | {"return": mean, "score": tasks.normalised_score(mean, reference), "returns": played.tolist()}
        )
    result = {"env": env, "episodes": episodes, "members": members}
    if json:
        show_json(result)
    else:
        show_policies(members)
    return result
