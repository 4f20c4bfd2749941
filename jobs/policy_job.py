"""Train a population of policies, watch it, and keep its file."""

from functools import partial
from typing import Any

import numpy as np

from leadline.data import tasks
from leadline.engine.loop import Monitor, Watchers, run_loop, whole_blocks
from leadline.engine.record import PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.engine.storage import save_tensors
from leadline.engine.trainer import Status, Trainer
from leadline.engine.typed import to_json
from leadline.evaluation.simulator import simulate
from leadline.jobs.loading import POLICY_FILE, PolicyFile, SavedMember
from leadline.jobs.monitors import SimulatorRuns, ValueWatch, VisitMaps
from leadline.policies.base import PolicyLearner
from leadline.policies.method import Setup
from leadline.policies.policy import Policies
from leadline.policies.support import Support


def train_policies(setup: Setup, record: PolicyRecord, folder: RunFolder, watchers: Watchers) -> dict[str, Any]:
    """Train, save the policies in the folder, and return the run's summary."""
    trainer, population, data, env = setup.trainer(), setup.population, setup.data, record.env
    names = [member.name for member in population.members]
    discounts = np.array([method.discount for method in population.configs])
    saver = PolicySaver(setup, record, trainer, folder)
    values = ValueWatch(trainer, names, setup.rewards, discounts, float(setup.scaling.rewards.scale[0]))
    monitors = [saver, values]
    if env is not None:
        play = partial(simulate, name=env, discounts=discounts, new_reward=data.new_reward, data=data)
        simulator = SimulatorRuns(trainer, saver.snapshot, play, record.episodes, interim=not saver.actor.plans)
        monitors.append(simulator)
    if setup.dynamics and setup.dynamics.mappable and (imagination := getattr(trainer.source, "imagination", None)):
        monitors.append(VisitMaps(trainer, imagination.lanes, setup, setup.dynamics))
    stretch = whole_blocks(np.clip(trainer.steps / 100, 200, 1000))
    run_loop(record.method, trainer, names, folder, [*monitors, *watchers(trainer)], stretch)

    members = []
    for index, (member, method) in enumerate(zip(population.members, population.configs, strict=True)):
        diverged = bool(trainer.status[index] == Status.DIVERGED)
        mean = None if env is None or diverged else float(simulator.final.returns[index].mean())
        members.append(
            {
                "method": record.method,
                "seed": member.seed,
                "settings": method.values(),
                "swept": member.settings,
                "steps": int(trainer.learner.step[index]),
                "diverged": diverged,
                "overestimated": bool(values.ran_away[index]),
                "dropped": bool(trainer.status[index] == Status.DROPPED),
                "return": mean,
                "score": tasks.normalised_score(mean, data.reference_for(env)),
            }
            | saver.learner.findings(index)
        )
    summary = {"steps": trainer.step, "updates_per_second": trainer.updates_per_second, "env": env}
    return summary | {"runtime": str(trainer.runtime), "shared_ensemble": record.model_based, "members": members}


class PolicySaver(Monitor):
    """Keeps the policy file as fresh as the checkpoint, so that an unfinished run can be used too."""

    def __init__(self, setup: Setup, record: PolicyRecord, trainer: Trainer, folder: RunFolder) -> None:
        assert isinstance(trainer.learner, PolicyLearner)
        self.setup, self.record, self.trainer, self.folder = setup, record, trainer, folder
        self.actor, self.support = trainer.learner.deployed(), Support.of(setup.data.observations)
        self.learner = trainer.learner
        self.actor.run_on(setup.runtime)

    def snapshot(self) -> Policies:
        return Policies(self.actor, self.setup.schema, self.setup.scaling, self.support, self.setup.data.encoder)

    def save(self) -> None:
        setup, record = self.setup, self.record
        members = [
            SavedMember(member.seed, member.settings, diverged=status == Status.DIVERGED)
            for member, status in zip(record.members, self.trainer.status.tolist(), strict=True)
        ]
        about = PolicyFile(
            record.method, setup.method.values(), members, setup.schema, setup.scaling, setup.runtime, record.stock_env,
            record.reward_function, record.terminal_function,
        )  # fmt: skip
        tensors = self.actor.state_dict(prefix="actor.") | self.support.state_dict(prefix="support.")
        save_tensors(self.folder.path / POLICY_FILE, tensors, to_json(about))

    def finish(self, board: object) -> None:
        self.save()  # A run killed just after its last checkpoint has nothing left to train when resumed.
