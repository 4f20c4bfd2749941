"""What `auto` does: each part is a run of its own within its folder, so the whole resumes as they do."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from leadline.console import say
from leadline.data import tasks
from leadline.data.dataset import Dataset
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.gaussian.likelihood import EnsembleConfig
from leadline.engine.loop import Monitor
from leadline.engine.options import Compile
from leadline.engine.pace import Pace
from leadline.engine.population import plan
from leadline.engine.record import AutoRecord, Record
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.trainer import Trainer
from leadline.evaluation.imagined import JUDGE, judge_seed
from leadline.evaluation.judging import judge_policies
from leadline.evaluation.logs import Episodes
from leadline.evaluation.selection import Cull, pick
from leadline.evaluation.simulator import simulate
from leadline.evaluation.targets import TargetPolicy
from leadline.jobs.candidates import CLONE, EFFORT
from leadline.jobs.execute import finish
from leadline.jobs.loading import load_dynamics, load_policies
from leadline.jobs.methods import built_in
from leadline.jobs.prepare import dynamics_record, policy_record, runtime_for
from leadline.jobs.results import Run
from leadline.jobs.shares import totals
from leadline.reports.writing import write_report

# With less time than this in all, compiling would take more than it saves.
SECONDS_TO_COMPILE = 240
EPISODES = 10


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
        return Episodes.of(self.data, self.record.horizon)

    def part(self, name: str) -> RunFolder:
        return RunFolder(self.folder.path / name)

    def train(self) -> None:
        """Each part may take its share of the time that is left."""
        record, names = self.record, ["dynamics", "judge", *self.record.candidates]
        self.began -= sum(self.part(name).read("summary.json")["seconds"] for name in names if self.part(name).finished)
        end, device = self.began + 60 * record.minutes, Runtime(record.device).on(self.device).device
        for index, name in enumerate(names):
            if not self.part(name).finished:
                share = EFFORT[name] / sum(EFFORT[later] for later in [*names[index:], "verdicts"])
                watchers = partial(self._watchers, name, (now := time.monotonic()) + share * (end - now))
                own = replace(self._record_of(name, device), within=1)
                finish(self.part(name), own, self.data, device=self.device, watchers=watchers)

    def _record_of(self, name: str, device: str) -> Record:
        record, data = self.record, self.data
        compile: Compile = "auto" if 60 * record.minutes >= SECONDS_TO_COMPILE else "off"
        if name in record.candidates:
            entry = record.candidates[name]
            population = plan(built_in(name).changed(entry.settings), record.seed, 1, entry.sweep)
            return policy_record(population, data, runtime_for(population, device, compile=compile))
        config, seed = (JUDGE, judge_seed(record.seed)) if name == "judge" else (EnsembleConfig(), record.seed)
        return dynamics_record(Ensemble, config.changed({"steps": record.steps}), data, seed, device, compile=compile)

    def _watchers(self, name: str, deadline: float, trainer: Trainer) -> Sequence[Monitor]:
        if name in ("dynamics", "judge") or len(trainer.seeds) == 1:
            return [Pace(trainer, deadline)]
        return [Cull(trainer, self.episodes, load_dynamics(self.part("judge").path)), Pace(trainer, deadline)]

    def decide(self) -> dict[str, Any]:
        record, data = self.record, self.data
        summary = totals([self.part(method).read("summary.json") for method in record.candidates])
        groups = [load_policies(self.part(method).path).policies for method in record.candidates]
        say(f"Judging {len(summary['members'])} candidates from the logs.")
        targets = [TargetPolicy(group[member], data.schema) for group in groups for member in range(len(group))]
        judged = judge_policies(targets, self.episodes, load_dynamics(self.part("judge").path))
        members = [own | found for own, found in zip(summary["members"], judged["members"], strict=True)]
        selected, conclusion = pick(members, [member["method"] for member in members].index(CLONE))

        if (env := record.env) is not None:
            played = [simulate(group, env, EPISODES, new_reward=data.new_reward).returns.mean(1) for group in groups]
            for member, mean in zip(members, (float(mean) for means in played for mean in means), strict=True):
                member |= {"return": mean, "score": tasks.normalised_score(mean, data.reference_for(env))}
        found = {"members": members, "selected": selected, "conclusion": conclusion}
        return {"method": "auto", "env": env} | summary | judged | found


def hold_contest(folder: RunFolder, data: Dataset, device: str | None = None) -> Run:
    """Finish an `auto` run in a folder that the caller holds."""
    contest = Contest(folder, data, device)
    contest.train()
    summary = contest.decide()
    write_report([folder.path], folder.path / "report.html", summary)
    folder.write("summary.json", summary | {"seconds": time.monotonic() - contest.began})
    return Run(folder.path, folder.read("summary.json"))
