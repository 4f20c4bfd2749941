"""Carry out an online run: the loop, with its checks, curves and checkpoints. Starting and resuming are the same."""

import math
import shutil
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from leadline.console import figure, say
from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.data.relabel import NewReward
from leadline.data.writer import write_d4rl
from leadline.engine import loop, memory
from leadline.engine.board import Board, Callback
from leadline.engine.checkpoints import restore_checkpoint, save_checkpoint
from leadline.engine.population import Population
from leadline.engine.record import PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.engine.storage import load_tensors
from leadline.evaluation.simulator import Env, make_env, simulate
from leadline.jobs.collection import Row, as_dataset
from leadline.jobs.independence import earlier_model
from leadline.jobs.known import known_outcomes
from leadline.jobs.methods import stored_method
from leadline.jobs.online.agent import Agent
from leadline.jobs.online.experience import EARLIER_EXPERIENCE, AsLogged, Experience, reward_of
from leadline.jobs.online.interaction import interact
from leadline.jobs.online.models import MODELS, Models
from leadline.jobs.online.workers import interact_apart
from leadline.jobs.policy_job import PolicySaver
from leadline.jobs.results import Run
from leadline.jobs.warm_start import WarmStart, init_folder
from leadline.parts import Using
from leadline.policies.method import Setup

LOGS_PER_RUN = 100


@memory.explained()
def learn_online(
    folder: RunFolder, logs: Dataset | None, device: str | None, using: Using, callback: Callback | None
) -> Run:
    """Finish the online run in a folder that the caller holds."""
    began, job = time.perf_counter(), OnlineJob(folder, logs, device, using)
    with closing(job.make_env()) as env:
        job.run(env, callback)
        summary = job.finish(env)
    folder.write("summary.json", summary | {"seconds": time.perf_counter() - began})
    shutil.rmtree(folder.path / MODELS, ignore_errors=True)
    return Run(folder.path, folder.read("summary.json"), using)


def _environment(record: PolicyRecord, spec: EnvSpec | None, new_reward: NewReward | None) -> Env:
    """A worker's process has not seen what its parent registered."""
    assert record.env is not None
    if spec is not None:
        gymnasium.registry.setdefault(record.env, spec)
    return AsLogged(make_env(record.env, record.data), record.schema, new_reward)


class OnlineJob:
    def __init__(self, folder: RunFolder, logs: Dataset | None, device: str | None, using: Using) -> None:
        self.folder, self.record = folder, (record := folder.record_as(PolicyRecord))
        assert record.online is not None and record.env is not None
        self.plan, self.env, self.new_reward = record.online, record.env, reward_of(logs)
        self.make_env = partial(_environment, record, gymnasium.registry.get(record.env), self.new_reward)
        method, runtime = stored_method(record.method, record.settings, using), record.runtime.on(device)
        experience = Experience.of(self.plan, record.schema)
        if self.plan.before:
            experience.take_over(load_tensors(init_folder(folder) / EARLIER_EXPERIENCE)[0])
        self.models = None
        if record.ensemble is not None and method.pessimism is not None:
            first = earlier_model(folder, using) if record.ensemble.init else None
            ensemble = replace(record.ensemble, runtime=record.ensemble.runtime.on(device))
            self.models = Models(folder.path, ensemble, method.pessimism.uncertainty, using, first)
        self.agent = Agent(
            method,
            record.members[0].seed,
            self.plan,
            runtime,
            record.schema,
            experience,
            logs,
            start=WarmStart.kept(folder, method, using) if record.init else None,
            model_for=self.models,
            known=known_outcomes(record.reward_function, record.terminal_function, record.stock_env, using),
            known_to_end=record.terminal_function is not None or tasks.known_to_end(record.stock_env),
        )
        spaced = np.linspace(self.plan.steps, 0, self.plan.checks + 1)
        self.check_steps = sorted({max(round(step), self.plan.random) for step in spaced})
        self.returns = torch.full((len(self.check_steps),), math.nan, dtype=torch.float64)
        """The mean return of the policy after each of those steps."""
        self.model_needed = 0

    def state(self) -> dict[str, Tensor]:
        return self.agent.experience.state() | {"absorbed": self.agent.absorbed, "returns": self.returns}

    def run(self, env: Env, callback: Callback | None) -> None:
        agent, steps = self.agent, self.plan.steps
        restore_checkpoint(self.folder.path, self.state(), partial(self._take_up, env), "step")
        say(f"Training {self.record.method} for {steps:,} steps in {self.env} ({agent.runtime}).")
        with closing(Board(self.folder.path / "events", [self.record.members[0].name], agent.played + 1)) as board:
            board.callbacks += [callback] if callback else []
            if agent.begun:
                agent.publish()
            else:
                agent.notice(env)
                self._check(board)
            due, rewards = time.monotonic() + loop.CHECKPOINT_SECONDS, []
            with closing(self._rows(env)) as rows:
                for row in rows:
                    rewards.append(row.rewards)
                    if ended := row.terminals or row.timeouts:
                        board.scalars({"online/return": torch.tensor([sum(rewards)])}, agent.played, [0])
                        rewards.clear()
                    if agent.played % max(1, steps // LOGS_PER_RUN) == 0:
                        board.scalars(agent.metrics, agent.played, [0])
                    self._check(board)
                    if (ended and time.monotonic() >= due) or agent.played == steps:
                        due = loop.next_checkpoint(partial(self._save, board))

    def finish(self, env: Env) -> dict[str, Any]:
        agent, record = self.agent, self.record
        self._save_results()
        count, seen = len(agent.experience), len(record.schema.observations)
        rows = (
            row._replace(observations=row.observations[:seen], next_observations=row.next_observations[:seen])
            for row in agent.experience.rows(count)
        )
        write_d4rl(as_dataset(env, rows, count), self.folder.path / "experience.npz")

        reference = record.reference_scores
        curve = [
            {"steps": steps, "return": mean, "score": tasks.normalised_score(mean, reference)}
            for steps, mean in zip(self.check_steps, self.returns.tolist(), strict=True)
        ]
        updates = int(agent.trainer.learner.step)
        member = {"method": record.method, "seed": agent.seed, "settings": record.settings, "swept": {}}
        member |= curve[-1] | {"steps": updates, "diverged": False, "overestimated": False, "dropped": False}
        rate = agent.trainer.updates_per_second
        summary = {"method": record.method, "steps": updates, "updates_per_second": rate, "env": self.env}
        return summary | {"runtime": str(agent.runtime), "shared_ensemble": False, "members": [member], "curve": curve}

    def _rows(self, env: Env) -> Generator[Row, None, None]:
        if self.plan.workers:
            yield from interact_apart(env, self.agent, self.make_env)
        else:
            yield from interact(env, self.agent)

    def _take_up(self, env: Env) -> dict[str, Tensor]:
        """Once the experience is restored, there is a learner to restore."""
        if self.agent.played < self.plan.random:
            return {}
        if self.models is not None:
            self.models.resuming = True
        self.agent.begin(env)
        return self.agent.trainer.state()

    def _check(self, board: Board) -> None:
        """These episodes are played as the policy would be deployed, and nothing is learned from them."""
        if (played := self.agent.played) not in self.check_steps:
            return
        record = self.record
        outcome = simulate(
            self.agent.policies(), self.env, record.episodes, new_reward=self.new_reward, data=record.data
        )
        self.returns[self.check_steps.index(played)] = mean = float(outcome.returns.mean())
        board.scalars({"simulator/return": torch.tensor([mean])}, played, [0])
        say(f"After {played:,} steps, the policy returns {figure(mean)}.")

    def _save(self, board: Board) -> None:
        agent = self.agent
        board.flush()
        save_checkpoint(self.folder.path, agent.played, self.state() | (agent.trainer.state() if agent.begun else {}))
        if agent.begun:
            self._save_results()
        if self.models is not None:
            self.models.forget_before(self.model_needed)
            self.model_needed = int(agent.absorbed)

    def _save_results(self) -> None:
        agent, record = self.agent, self.record
        population, data = Population(agent.method, record.members), agent.data(agent.played)
        setup = Setup(population, data, agent.schema, agent.runtime, kept_scaling=agent.scaling)
        PolicySaver(setup, record, agent.trainer, self.folder).save()
        if self.models is not None and self.models.latest is not None:
            self.models.latest.save(self.folder.path)
