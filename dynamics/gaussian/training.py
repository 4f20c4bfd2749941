"""Train an ensemble: hold episodes out, stop each member at its best, and rank the members."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array
from leadline.dynamics.fitting import MOST_CHECKED, Fitting
from leadline.dynamics.gaussian.continuing import first_weights
from leadline.dynamics.gaussian.likelihood import EnsembleConfig, GaussianMember
from leadline.dynamics.gaussian.network import Body
from leadline.engine.board import Board
from leadline.engine.device_rows import DeviceRows
from leadline.engine.loop import Monitor, run_loop, whole_blocks
from leadline.engine.noise import derive_seed
from leadline.engine.population import Member, Population
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows
from leadline.engine.trainer import Status, Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError


def default_steps(rows: int, config: EnsembleConfig) -> int:
    return whole_blocks(np.clip(10 * rows / config.batch_size, 3_000, 7_500) * (1 if config.residual else 2))


class EarlyStopping(Monitor):
    """Keeps each member's weights from its lowest held-out error, and stops it once that no longer falls."""

    def __init__(self, trainer: Trainer, learner: GaussianMember, held_out: Tensor) -> None:
        self.trainer, self.learner, self.held_out = trainer, learner, held_out
        self.weights = {name: weight.clone() for name, weight in learner.network.state_dict().items()}
        self.error = torch.full((len(trainer.seeds),), math.inf)
        self.nll = self.error.clone()
        self.waited = torch.zeros(len(trainer.seeds), dtype=torch.int64)

    def state(self) -> dict[str, Tensor]:
        named = self.weights | {"error": self.error, "nll": self.nll, "waited": self.waited}
        return {f"best.{name}": tensor for name, tensor in named.items()}

    @torch.no_grad()
    def watch(self, board: Board, metrics: Mapping[str, Tensor]) -> None:
        trainer, config = self.trainer, self.learner.config
        blocks = [block.expand(len(trainer.seeds), -1, -1) for block in self.held_out.split(500)]
        parts = [self.learner.errors(Transitions.unpack(block, self.learner.space)) for block in blocks]
        squared, misfit, ending = (torch.cat(values, 1).cpu() for values in zip(*parts, strict=True))
        error = (squared if config.check_squared else squared.sqrt()).mean(1)
        nll = (misfit.mean(1) + math.log(2 * math.pi)) / 2
        figures = {"holdout/error": error, "holdout/log_likelihood": -nll, "holdout/termination_loss": ending.mean(1)}
        board.scalars(figures, trainer.step, trainer.running)

        running = trainer.status == Status.RUNNING
        gained = running & (error < (1 - config.least_gain) * self.error)
        for name, weight in self.learner.network.state_dict().items():
            self.weights[name][gained] = weight[gained]
        self.error[gained], self.nll[gained] = error[gained], nll[gained]
        self.waited.copy_(torch.where(gained, 0, self.waited + 1))
        trainer.status[running & (self.waited >= config.patience)] = Status.CONVERGED


class Fitted(NamedTuple):
    """As `Dynamics` has them, and the run's summary."""

    weights: dict[str, Tensor]
    inputs: Affine
    outputs: Affine
    spread: Array
    summary: dict[str, Any]


@dataclass(frozen=True)
class EnsembleJob:
    data: Dataset
    config: EnsembleConfig
    seed: int
    runtime: Runtime
    body: Body | None = None

    def trainer(self, scaling: Scaling, outputs: Affine, rows: Array) -> Trainer:
        config, device = self.config, self.runtime.device
        members = [Member(derive_seed(self.seed, "member", index), {}) for index in range(config.members)]
        population, outcomes = Population(config, members), scaling.outcomes(len(self.data.schema.observations))
        learner = population.build(
            lambda config: GaussianMember(config, self.data.schema, outcomes, outputs, len(rows), self.body)
        )
        if config.bootstrap:
            rows = np.stack([np.random.default_rng(seed).choice(rows, len(rows)) for seed in population.seeds])
        table = DeviceRows(self.data, scaling, device)
        source = LoggedRows(table, torch.from_numpy(rows).to(device), config.batch_size)
        steps = config.steps or default_steps(len(self.data), config)
        return Trainer(learner.to(device), source, population.seeds, steps, self.runtime)

    def run(self, job: Fitting) -> Fitted:
        config = self.config
        scaling, standard = job.scales
        varies = standard.scale > 0
        outputs = standard if config.standardise else Affine(np.where(varies, 0, standard.shift), varies * 1.0)
        outputs = job.origin.output_scale(outputs) if job.origin else outputs
        training_rows, all_held_out = job.split
        held_out = evenly(all_held_out, MOST_CHECKED)
        trainer = self.trainer(scaling, outputs, training_rows)
        assert isinstance(trainer.learner, GaussianMember) and isinstance(trainer.source, LoggedRows)
        if job.origin:
            trainer.learner.network.load_state_dict(first_weights(job.origin, config.members, config.depth))

        best = EarlyStopping(
            trainer, trainer.learner, trainer.source.table(torch.tensor(held_out, device=trainer.device))
        )
        stretch = whole_blocks(len(training_rows) / config.batch_size if config.check_each_pass else trainer.steps / 20)
        names = [f"member={index}" for index in range(config.members)]
        run_loop("ensemble", trainer, names, job.folder, [best, *job.watchers(trainer)], stretch)

        ranking = best.error.argsort(stable=True)[: int(best.error.isfinite().sum())]
        if len(ranking) < config.elites:
            raise InputError(f"Only {len(ranking)} ensemble members stayed finite. Lower --rate and train again.")
        weights = {name: weight.cpu()[ranking].transpose(0, 1) for name, weight in best.weights.items()}
        members = [
            {
                "steps": int(trainer.learner.step[member]),
                "holdout_error": float(best.error[member]) if member in ranking else None,
                "holdout_log_likelihood": -float(best.nll[member]) if best.nll[member].isfinite() else None,
                "elite": member in ranking[: config.elites],
                "diverged": bool(trainer.status[member] == Status.DIVERGED),
            }
            for member in range(config.members)
        ]
        summary = {"steps": trainer.step, "updates_per_second": trainer.updates_per_second, "members": members}
        summary["runtime"] = str(trainer.runtime)
        summary["allowed_steps"] = trainer.steps
        return Fitted(weights, scaling.observations.joined(scaling.actions), outputs, standard.scale, summary)
