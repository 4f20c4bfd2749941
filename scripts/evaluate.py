"""`leadline evaluate`."""

from collections.abc import Sequence
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from leadline.console import say, show_json
from leadline.data import tasks
from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.data.relabel import reward_formula
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.trained import Dynamics
from leadline.engine.record import PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.evaluation.judging import Judging
from leadline.evaluation.logs import Episodes
from leadline.evaluation.simulator import simulate
from leadline.evaluation.targets import Acts, TargetPolicy
from leadline.jobs.additions import Limits, Moves, with_additions
from leadline.jobs.independence import check_independent, unpretrained
from leadline.jobs.judges import fresh_judge
from leadline.jobs.loading import Loaded, RunPath, check_reusable, load_dynamics, load_policies, policy_runs
from leadline.jobs.prepare import checked_data, reading_for
from leadline.jobs.results import parts_for
from leadline.jobs.seeing import encoder_of, seen_by
from leadline.parts import Using
from leadline.policies.policy import Policy
from leadline.reports.terminal import show_policies, show_verdicts


def evaluate(
    run: RunPath | Acts | Sequence[Acts],
    env: str | None = None,
    episodes: int = 10,
    seed: int = 0,
    json: bool = False,
    data: str | Path | Dataset | None = None,
    horizon: int | None = None,
    discount: float = 1.0,
    sample: bool = False,
    judge: RunPath | None = None,
    device: str | None = None,
    using: Using = (),
    limit: Limits = (),
    max_move: Moves = (),
    **options: Any,
) -> dict[str, Any]:
    """Say from logs whether a run's final policies are better than the logging policy, or measure them in a simulator.

    Args:
        run: The run's folder. With data, in Python, also a policy of your own or a list of them.
        env: A Gymnasium environment. Without data, by default the run's own or the one that its dataset names.
        episodes: Episodes in that environment for each member.
        seed: Decides the starting states, which all members share, and every other draw.
        json: Print JSON instead of tables.
        data: The logs. They are read as the run's were, except as options here say otherwise.
        horizon: Steps over which returns are compared. By default, those of a whole logged episode.
        discount: Applies to the estimates. The verdict is always about the undiscounted return.
        sample: Judge what `sample` does instead of what `act` does.
        judge: A `dynamics` run that the policies were not trained in. By default, a fresh ensemble is trained.
        device: Where that ensemble trains.
        using: Parts of your own that the run was trained with.
        limit: A formula that is true where the plant is safe. By default, those that the run was trained with.
        max_move: Judge the policies as if no action could change by more than this in a step.
        options: Fields of `Reading`.
    """
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be at least 1 and seed at least 0, not {episodes} and {seed}.")
    if data is None and (
        options or limit or np.size(max_move) or horizon is not None or discount != 1 or sample or judge is not None
    ):
        raise InputError("Those options are for judging from logs. Name the logs with --data.")
    folder = RunFolder(Path(run)) if isinstance(run, str | PathLike) else None
    if folder is None:
        if data is None or env is not None:
            raise InputError("A policy of your own is judged from logs: give data, and no env.")
        policies: list[Any] = list(run) if isinstance(run, Sequence) else [run]
        members: list[dict[str, Any]] = [{"method": type(each).__name__, "swept": {}} for each in policies]
    else:
        record, using = folder.record, parts_for(run, using)
        groups = {part: load_policies(part, using) for part in policy_runs(folder.path)}
        policies = [group.policies[member] for group in groups.values() for member in range(len(group.policies))]
        members = [
            {"method": about.method, "settings": about.settings | member.swept, **asdict(member)}
            for _, about, _ in groups.values()
            for member in about.members
        ]
        if not folder.finished:
            say("This run is not finished, so these are its latest policies and not its final ones.")
        options = options if data is None else reading_for(record, data, options)
        if data is None:
            # A name read from a file is used only if it is registered: `module:Name` would import that module.
            env = env or next((name for name in (record.env, record.data.env) if name in gymnasium.registry), None)
            if env is None:
                raise InputError("Name logs to judge this run from, with --data, or an environment, with --env.")

    findings: list[Sequence[dict[str, Any]]] = [members]
    result: dict[str, Any] = {}
    if folder is not None and env is not None:
        result |= {"env": env, "episodes": episodes}
        findings.append([each for part, group in groups.items() for each in _played(part, group, env, episodes, seed)])
    if data is not None:
        data, named = checked_data(data, options), None if judge is None else load_dynamics(judge, using)
        data = seen_by(data, _shared_encoder(policies, judge))
        width, own = len(data.schema.features), [each.schema for each in policies if isinstance(each, Policy)]
        for schema in [named.schema] if named else sorted(own, key=lambda each: -each.history):
            data = conformed(data, schema, limits=False)
        limit = limit or list(dict.fromkeys(text for schema in own for text in schema.limits))
        data = with_additions(data, named is None, limit, max_move)
        data = unpretrained(data, folder, using) if folder else data
        targets = [TargetPolicy(policy, data.schema, sample, width, np.size(max_move) > 0) for policy in policies]
        logs = Episodes.of(data, horizon, discount)
        for target in targets:
            target.rehearse(data)
        result |= Judging(logs, _judge(folder, data, named, seed, device, using), seed).verdicts(targets)
        findings.append(result["members"])
    result["members"] = [
        {key: value for part in parts for key, value in part.items()} for parts in zip(*findings, strict=True)
    ]
    if json:
        show_json(result)
    elif data is None:
        show_policies(result["members"])
    else:
        show_verdicts(result)
    return result


def _shared_encoder(policies: Sequence[object], judge: RunPath | None) -> Encoder | None:
    """A judge imagines latents, so it can play only policies that read those very ones."""
    encoders = [each.encoder if isinstance(each, Policy) else None for each in policies]
    first, *others = encoders + ([] if judge is None else [encoder_of(judge)])
    if not all(each.same_as(first) if each and first else each is first for each in others):
        raise InputError(
            "With cameras, policies and their judge must share one encoder. Judge one run, with no --judge."
        )
    return first


def _played(run: Path, loaded: Loaded, env: str, episodes: int, seed: int) -> list[dict[str, Any]]:
    record, (policies, about, _) = RunFolder(run).record_as(PolicyRecord), loaded
    formula = record.relabelled and record.data.source and record.data.source.options.get("reward")
    if record.relabelled and not formula:
        say("This run's data was relabelled in Python, but these returns are of the environment's own reward.")
    new_reward = reward_formula(formula, policies.schema) if formula else None
    returns = simulate(policies, env, episodes, seed, new_reward=new_reward, data=record.data).returns
    reference = record.reference_scores if record.own_reference else tasks.reference_scores(env)
    means = [None if each.diverged else float(own.mean()) for each, own in zip(about.members, returns, strict=True)]
    return [
        {"return": mean, "score": tasks.normalised_score(mean, reference), "returns": own.tolist()}
        for mean, own in zip(means, returns, strict=True)
    ]


def _judge(
    run: RunFolder | None, data: Dataset, named: Dynamics | None, seed: int, device: str | None, using: Using
) -> Dynamics:
    """A model of these logs that the run's policies have not learned to exploit."""
    if named is not None:
        check_reusable(named, data)
        check_independent(named, run, using)
        return named
    own = run and RunFolder(run.path / "judge")
    if own and own.finished and own.record.data.sha256 == data.fingerprint:
        return load_dynamics(own.path, using)
    return fresh_judge(data, seed, device)
