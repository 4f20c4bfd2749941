"""What `auto` does: each part is a run of its own within its folder, so the whole resumes as they do."""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from leadline import host
from leadline.console import say
from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.dynamics.plant.plant import Plant
from leadline.dynamics.plant.roles import is_plant
from leadline.dynamics.trained import Dynamics
from leadline.engine.board import Board
from leadline.engine.loop import Monitor
from leadline.engine.options import Compile
from leadline.engine.pace import Pace
from leadline.engine.population import plan
from leadline.engine.record import AutoRecord, Record
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.trainer import Trainer
from leadline.evaluation.judging import Judging
from leadline.evaluation.labels import label_of, shown_member
from leadline.evaluation.logs import Episodes
from leadline.evaluation.selection import Cull, pick
from leadline.evaluation.simulator import simulate
from leadline.evaluation.targets import TargetPolicy
from leadline.jobs.beside import beside
from leadline.jobs.candidates import EFFORT
from leadline.jobs.evidence import plant_figures
from leadline.jobs.execute import finish
from leadline.jobs.independence import earlier_model, new_to
from leadline.jobs.judges import model_record
from leadline.jobs.loading import load_dynamics, load_policies
from leadline.jobs.methods import built_in, suited_to
from leadline.jobs.prepare import policy_record, runtime_for
from leadline.jobs.results import Run
from leadline.jobs.seeing import seen_in
from leadline.jobs.shares import totals
from leadline.reports.writing import write_report

# With less time than this in all, compiling would take more than it saves.
SECONDS_TO_COMPILE = 240
EPISODES = 10
# Verdicts cannot be hurried. With the report, they take about this many times as long as checking the judge.
CHECKS_PER_DECISION = 2
# A search for a PID cannot be cut short part-way, so its rounds are counted out beforehand.
CHECKS_PER_ROUND, FEWEST_ROUNDS = 0.2, 4
MODELS, APART = ("dynamics", "judge"), ("morel", "mopo")
# What must be free for a second process.
PROCESS_BYTES, COPIES_OF_DATA = 3e9, 10


@dataclass
class Contest:
    folder: RunFolder
    data: Dataset
    device: str | None
    """Where to continue, if not where it began."""
    began: float = field(default_factory=time.monotonic)

    @cached_property
    def record(self) -> AutoRecord:
        return self.folder.record_as(AutoRecord)

    @cached_property
    def episodes(self) -> Episodes:
        return Episodes.of(self.judged, self.record.horizon)

    @cached_property
    def judged(self) -> Dataset:
        """The logs from which the judge learns, and on which verdicts rest."""
        return new_to(earlier_model(self.folder), self.data) if self.record.init else self.data

    @cached_property
    def judge(self) -> Dynamics:
        return load_dynamics(self.part("judge").path)

    @cached_property
    def judging(self) -> Judging:
        return Judging(self.episodes, self.judge)

    def part(self, name: str) -> RunFolder:
        return RunFolder(self.folder.path / name)

    def train(self) -> None:
        lanes = self._lanes()
        self.began -= self._spent(MODELS) + max(map(self._spent, lanes))
        end = self.began + 60 * self.record.minutes
        self._in_turn(MODELS, end, later=lanes[0])
        end -= CHECKS_PER_DECISION * self.judging.seconds
        if len(lanes) > 1:
            with beside(partial(replace(self)._in_turn, lanes[1], end)):
                self._in_turn(lanes[0], end)
        self._in_turn(list(self.record.candidates), end)

    def _lanes(self) -> list[list[str]]:
        """A plant's candidates are too small to gain from threads, so those that share SAC's code get a process."""
        names = list(self.record.candidates)
        has_room = host.free_memory() > PROCESS_BYTES + COPIES_OF_DATA * self.data.observations.nbytes
        apart = [name for name in names if name in APART]
        if apart and is_plant(self.data) and self._device == "cpu" and torch.get_num_threads() > 1 and has_room:
            return [[name for name in names if name not in APART], apart]
        return [names]

    @cached_property
    def _device(self) -> str:
        return Runtime(self.record.device).on(self.device).device

    def _spent(self, names: Sequence[str]) -> float:
        return sum(float(part.read("summary.json")["seconds"]) for part in map(self.part, names) if part.finished)

    def _in_turn(self, names: Sequence[str], end: float, later: Sequence[str] = ()) -> None:
        """Each part may take its share of the time that is left for it, the rest and those that come `later`."""
        for index, name in enumerate(names):
            if not self.part(name).finished:
                share = self._effort(name) / sum(map(self._effort, [*names[index:], *later]))
                seconds = share * (end - time.monotonic())
                watchers = partial(self._watchers, name, time.monotonic() + seconds)
                own = self._record_of(name, self._device, seconds)
                own = replace(own, within=1, init=None if name == "judge" else self.record.init)
                data = self.judged if name == "judge" else self.data
                finish(self.part(name), own, data, device=self.device, watchers=watchers)

    def _effort(self, name: str) -> float:
        sweep = self.record.candidates[name].sweep if name in self.record.candidates else {}
        return EFFORT[name] * math.prod(map(len, sweep.values()))

    def _record_of(self, name: str, device: str, seconds: float) -> Record:
        record, data = self.record, self.data
        compile: Compile = "auto" if 60 * record.minutes >= SECONDS_TO_COMPILE else "off"
        if name in record.candidates:
            entry = record.candidates[name]
            method = suited_to(built_in(name), data, is_plant(data)).changed(entry.settings)
            if name == "pid":
                rounds = max(FEWEST_ROUNDS, int(seconds / (CHECKS_PER_ROUND * self.judging.seconds)))
                method = method.changed({"rounds": min(method.values()["rounds"], rounds)})
            population = plan(method, record.seed, 1, entry.sweep)
            return policy_record(population, data, runtime_for(population, device, compile=compile))
        earlier = earlier_model(self.folder) if record.init and name != "judge" else None
        data = self.judged if name == "judge" else data
        return model_record(data, name == "judge", record.seed, device, record.steps, compile, earlier, alike=2)

    def _watchers(self, name: str, deadline: float, trainer: Trainer) -> Sequence[Monitor]:
        if name in MODELS or len(trainer.seeds) == 1 or self.judge.replays:
            return [Pace(trainer, deadline)]
        return [Cull(trainer, self.episodes, self.judge), Pace(trainer, deadline)]

    def decide(self) -> dict[str, Any]:
        record, data = self.record, self.data
        summary = totals([self.part(method).read("summary.json") for method in record.candidates])
        groups = [load_policies(self.part(method).path).policies for method in record.candidates]
        say(f"Judging {len(summary['members'])} candidates from the logs.")
        targets = [TargetPolicy(group[member], data.schema) for group in groups for member in range(len(group))]
        judged = self.judging.verdicts(targets)
        members = [own | found for own, found in zip(summary["members"], judged["members"], strict=True)]
        # A plant has a controller that can stay. Elsewhere a policy stands in for it.
        selected, conclusion = pick(judged | {"members": members}, data.schema, stand_in=not self.judge.replays)
        if isinstance(self.judge, Plant):
            shown = shown_member(members, selected)
            with closing(Board(self.folder.path / "events", ["decision"], 0)) as board:
                board.images(plant_figures(self.judge, self.episodes, targets[shown], label_of(members[shown])), 0)
            judged["plant"] = self.judge.describe() | {"period": data.period}

        if (env := record.env) is not None:
            played = [
                simulate(group, env, EPISODES, new_reward=data.new_reward, data=data).returns.mean(1)
                for group in groups
            ]
            for member, mean in zip(members, (float(mean) for means in played for mean in means), strict=True):
                member |= {"return": mean, "score": tasks.normalised_score(mean, data.reference_for(env))}
        found = {"members": members, "selected": selected, "conclusion": conclusion}
        return {"method": "auto", "env": env} | summary | judged | found


def hold_contest(folder: RunFolder, data: Dataset, device: str | None = None) -> Run:
    """Finish an `auto` run in a folder that the caller holds."""
    contest = Contest(folder, data, device)
    contest.data = seen_in(folder, data)
    contest.train()
    summary = contest.decide()
    write_report([folder.path], folder.path / "report.html", summary)
    folder.write("summary.json", summary | {"seconds": time.monotonic() - contest.began})
    return Run(folder.path, folder.read("summary.json"))
