"""Put a policy run together from its parts, and carry it out."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from leadline.console import say
from leadline.data import tasks
from leadline.data.coverage import narrowness
from leadline.data.dataset import Dataset
from leadline.data.scaling import Scaling
from leadline.data.schema import Schema
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.pessimism import RewardRange
from leadline.engine.device_rows import DeviceRows, space_of
from leadline.engine.loop import Monitor, Watchers, run_loop, whole_blocks
from leadline.engine.population import Population
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows, Source
from leadline.engine.storage import save_tensors
from leadline.engine.trainer import BLOCK, Status, Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.evaluation.simulator import schema_in, simulate
from leadline.jobs.loading import POLICY_FILE
from leadline.jobs.methods import learner_class
from leadline.jobs.monitors import SimulatorRuns, ValueWatch, VisitMaps
from leadline.planners.base import ConsultsModel
from leadline.planners.lookahead import Planner
from leadline.planners.policy_gradient import A2CConfig
from leadline.planners.rollouts import Imagination, MixedRows, RolloutConfig
from leadline.planners.segments import SegmentRows, lanes_for
from leadline.policies.base import PolicyConfig, PolicyLearner
from leadline.policies.behaviour import fit_behaviour, log_probs_of
from leadline.policies.policy import Policies
from leadline.policies.support import Support


def policy_record(
    method: str,
    population: Population[Any],
    data: Dataset,
    runtime: Runtime,
    env: str | None = None,
    share: int | None = None,
) -> dict[str, Any]:
    """The record of a run that has passed every check, with no ensemble yet."""
    config, members = population.config, population.members
    learner_class(method, data.schema.discrete)
    schema, model_based = (
        data.schema if env is None else schema_in(env, data),
        any(each.model_based for each in population.configs),
    )
    if not len(config.rows(data)):
        raise InputError("No row has a known next observation. Check the episode flags, or give next_observations.")
    if isinstance(config, RolloutConfig):
        config = config.changed({"lanes": config.lanes_on(runtime)})
    check_fits_memory(method, config, schema, len(data), min(share or len(members), len(members)), runtime)
    lent = {"action bounds": schema != data.schema, "termination rule": model_based and tasks.termination_rule(env)}
    return {
        "method": method,
        "preset": "default",
        "settings": asdict(config),
        "members": list(map(asdict, members)),
        "share": share and int(share),
        "data": {"source": data.source, "sha256": data.fingerprint, "rows": len(data), "env": data.env},
        "schema": asdict(schema),
        "runtime": asdict(runtime),
        "model_based": model_based,
        "ensemble": None,
        "ensemble_from": None,
        "env": env,
        "episodes": 10,
        "outside_knowledge": [name for name, used in lent.items() if used],
        "reference_scores": data.reference_for(env),
        "own_reference": data.own_reference,
        "relabelled": data.new_reward is not None,
    }


def check_fits_memory(
    method: str, config: PolicyConfig, schema: Schema, rows: int, members: int, runtime: Runtime
) -> None:
    """Refuse a population that is too large for the device, and name a size that fits."""
    space = space_of(schema)
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in learner_class(method, schema.discrete)(config, space).parameters())
    held = 2 * BLOCK * config.batch_size
    if isinstance(config, RolloutConfig):
        held += 2 * config.rollout_rows * config.rounds_kept
    # Each weight has two moments, and all three have a copy to fall back on and another while being saved.
    each, shared = 4 * (10 * weights + held * Transitions.width(space)), 3 * rows * Transitions.width(space)
    free = runtime.free_memory()
    if shared + members * each > free:
        raise InputError(
            f"{members} members need about {(shared + members * each) / 1e9:,.1f} GB on {runtime.device}, where "
            f"{free / 1e9:,.1f} GB is free. {max(0, (free - shared) // each)} would fit: train that many at a time "
            "with --share, or use smaller networks."
        )


@dataclass(frozen=True)
class PolicyJob:
    method: str
    data: Dataset
    schema: Schema
    """The data's, with the action bounds that the policy is to keep within."""
    population: Population[Any]
    runtime: Runtime
    ensemble: Ensemble | None = None
    env: str | None = None
    episodes: int = 10

    @property
    def config(self) -> PolicyConfig:
        config: PolicyConfig = self.population.config
        return config

    @cached_property
    def scaling(self) -> Scaling:
        return self.config.scaling(self.data, self.schema)

    @cached_property
    def rewards(self) -> RewardRange:
        scaled = self.scaling.rewards.apply(self.data.rewards)
        return RewardRange.of(scaled, self.data.terminals, tasks.known_to_end(self.env))

    def trainer(self) -> Trainer:
        data, population, device = self.data, self.population, self.runtime.device
        make, space = learner_class(self.method, self.schema.discrete), space_of(self.schema)
        learner = population.build(lambda config: make(config, space)).to(device)
        learner.narrowness.fill_(narrowness(data, self.scaling.actions))
        rows = torch.from_numpy(population.config.rows(data)).to(device)
        logged = LoggedRows(DeviceRows(data, self.scaling, device), rows, population.config.batch_size)
        imagination = None if self.ensemble is None else self._model(logged, learner, self.ensemble)
        source: Source = logged
        if isinstance(self.config, A2CConfig):
            source = SegmentRows(logged, self._behaviour().to(device), population, imagination)
        elif imagination is not None:
            source = MixedRows(imagination, population)
        return Trainer(learner, source, population.seeds, population.config.steps, self.runtime)

    def _model(self, logged: LoggedRows, learner: PolicyLearner[Any], ensemble: Ensemble) -> Imagination | None:
        """Hands the model to a learner that wants it, and returns the rollouts of a method that trains on them."""
        config, device = self.population.config, self.runtime.device
        mdp = config.mdp(ensemble, self.scaling, tasks.termination_rule(self.env)).to(device)
        held_out = ensemble.reference(config.uncertainty, config.standardise)
        pessimism = self.population.build(lambda config: config.pessimism(self.rewards, held_out))
        if isinstance(learner, ConsultsModel):
            learner.attach(mdp, pessimism)
        if isinstance(actor := learner.deployed(), Planner):
            actor.runtime = self.runtime.on("cpu")
            return None
        width = lanes_for(config) if isinstance(config, A2CConfig) else config.lanes_on(self.runtime)
        parts, unit = (learner.policy, mdp, pessimism), float(self.scaling.rewards.scale[0])
        return Imagination(logged, self.population, learner.space, parts, width, unit, self.runtime)

    def _behaviour(self) -> torch.Tensor:
        """Each row's log-probability on the policy's scale, and whether its episode continues."""
        data, log_probs = self.data, self.data.action_log_probs
        if log_probs is None:
            say("The logs have no action probabilities, so importance weights use a fitted logging policy.")
            log_probs = log_probs_of(fit_behaviour(data, self.schema, self.runtime), data)
        return torch.tensor(np.c_[log_probs + self.scaling.actions.log_volume, ~data.ends]).float()

    def run(self, folder: RunFolder, watchers: Watchers) -> dict[str, Any]:
        """Train, save the policies in the folder, and return the run's summary."""
        trainer, members = self.trainer(), self.population.members
        saver = PolicySaver(self, trainer, folder)
        monitors: list[Monitor] = [saver]
        discounts = np.array([getattr(config, "discount", 0.99) for config in self.population.configs])
        unit, names = float(self.scaling.rewards.scale[0]), [member.name for member in members]
        monitors.append(values := ValueWatch(trainer, names, self.rewards, discounts, unit))
        if self.env is not None:
            play = partial(simulate, name=self.env, discounts=discounts, new_reward=self.data.new_reward)
            monitors.append(
                simulator := SimulatorRuns(trainer, saver.snapshot, play, self.episodes, not saver.actor.plans)
            )
        if self.ensemble is not None and (imagination := getattr(trainer.source, "imagination", None)):
            monitors.append(VisitMaps(trainer, imagination, self.ensemble, self.data, self.scaling))
        stretch = whole_blocks(np.clip(trainer.steps / 100, 200, 1000))
        run_loop(self.method, trainer, names, folder, [*monitors, *watchers(trainer)], stretch)

        results, reference = [], self.data.reference_for(self.env)
        for index, (member, config) in enumerate(zip(members, self.population.configs, strict=True)):
            diverged = bool(trainer.status[index] == Status.DIVERGED)
            mean = None if self.env is None or diverged else float(simulator.final.returns[index].mean())
            results.append(
                {"method": self.method, "seed": member.seed, "settings": asdict(config), "swept": member.settings}
                | {"steps": int(trainer.learner.step[index]), "diverged": diverged}
                | {
                    "overestimated": bool(values.ran_away[index]),
                    "dropped": bool(trainer.status[index] == Status.DROPPED),
                }
                | {"return": mean, "score": tasks.normalised_score(mean, reference)}
            )
        summary = {"steps": trainer.step, "updates_per_second": trainer.updates_per_second, "env": self.env}
        return summary | {"shared_ensemble": self.ensemble is not None, "members": results}


class PolicySaver(Monitor):
    """Keeps the policy file as fresh as the checkpoint, so that an unfinished run can be used too."""

    def __init__(self, job: PolicyJob, trainer: Trainer, folder: RunFolder) -> None:
        assert isinstance(trainer.learner, PolicyLearner)
        self.job, self.trainer, self.folder, self.actor = job, trainer, folder, trainer.learner.deployed()
        self.support = Support.of(job.data.observations)

    def snapshot(self) -> Policies:
        return Policies(self.actor, self.job.schema, self.job.scaling, self.support)

    def save(self) -> None:
        job = self.job
        description: dict[str, Any] = {"method": job.method, "settings": asdict(job.population.config)}
        description |= {"schema": asdict(job.schema), "scaling": job.scaling.to_json()}
        description |= {"env": job.env, "runtime": asdict(job.runtime)}
        members = [
            {"seed": member.seed, "swept": member.settings, "diverged": status == Status.DIVERGED}
            for member, status in zip(job.population.members, self.trainer.status.tolist(), strict=True)
        ]
        tensors = self.actor.state_dict(prefix="actor.") | self.support.state_dict(prefix="support.")
        save_tensors(self.folder.path / POLICY_FILE, tensors, {**description, "members": members})

    def finish(self, board: object) -> None:
        self.save()  # A run killed just after its last checkpoint has nothing left to train when resumed.
