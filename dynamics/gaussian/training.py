"""Train an ensemble: hold episodes out, stop each member at its best, and rank the members."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages, evenly
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array
from leadline.dynamics.gaussian.diagnostics import Diagnosis
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.gaussian.figures import held_out_figures
from leadline.dynamics.gaussian.likelihood import EnsembleConfig, GaussianMember
from leadline.engine.board import Board
from leadline.engine.device_rows import DeviceRows
from leadline.engine.loop import Monitor, Watchers, run_loop, whole_blocks
from leadline.engine.noise import derive_seed
from leadline.engine.population import Member, Population
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import Runtime
from leadline.engine.sources import LoggedRows
from leadline.engine.trainer import Status, Trainer
from leadline.engine.transitions import Transitions
from leadline.errors import InputError

HOLDOUT_SHARE, MOST_HELD_OUT, MOST_CHECKED = 0.1, 20_000, 5_000


def split(data: Dataset, seed: int) -> tuple[Array, Array]:
    """Row numbers to train on and to hold out. Neighbouring rows are near copies, so whole episodes are held out.

    Episodes longer than a fiftieth of the data are cut into blocks first, so that the holdout has several parts.
    """
    block = np.cumsum(ages(data.ends) % max(10, len(data) // 50) == 0) - 1
    order = np.random.default_rng(derive_seed(seed, "holdout")).permutation(block[-1] + 1)
    taken = np.searchsorted(np.cumsum(np.bincount(block)[order]), min(HOLDOUT_SHARE * len(data), MOST_HELD_OUT)) + 1
    held_out = np.isin(block, order[:taken])
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def default_steps(rows: int, batch_size: int) -> int:
    return whole_blocks(np.clip(20 * rows / batch_size, 6_000, 15_000))


def check_learnable(data: Dataset) -> None:
    if (known := int(data.next_known.sum())) < 50:
        raise InputError(
            f"Only {known} rows have a known next observation, too few to learn a model from. "
            "Check the episode flags, or give next_observations."
        )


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


@dataclass(frozen=True)
class EnsembleJob:
    data: Dataset
    config: EnsembleConfig
    seed: int
    runtime: Runtime

    def scales(self) -> tuple[Scaling, Affine]:
        """The scaling of the inputs, and the one that standardises the outcomes."""
        data, current = self.data, len(self.data.schema.observations)
        actions = Affine.identity(len(data.schema.choices)) if data.schema.discrete else Affine.of(data.actions)
        scaling = Scaling(data.observation_scale, actions, Affine.of(data.rewards[:, None]))
        known = np.flatnonzero(data.next_known)

        def changes(chunk: slice) -> Array:
            return np.asarray((data.following(known[chunk]) - data.observations[known[chunk]])[:, :current])

        # A counter's steps differ only by rounding, in the data's own type or in the float32 of the table.
        size = np.abs(scaling.observations.shift) + 2 * scaling.observations.scale
        rounding = np.spacing(size.astype(data.observations.dtype)) + 2e-7 * scaling.observations.scale
        return scaling, Affine.standardising(len(known), changes, rounding[:current]).joined(scaling.rewards)

    def trainer(self, scaling: Scaling, outputs: Affine, rows: Array) -> Trainer:
        config, device = self.config, self.runtime.device
        members = [Member(derive_seed(self.seed, "member", index), {}) for index in range(config.members)]
        population, outcomes = Population(config, members), scaling.outcomes(len(self.data.schema.observations))
        learner = population.build(
            lambda config: GaussianMember(config, self.data.schema, outcomes, outputs, len(rows))
        )
        if config.bootstrap:
            rows = np.stack([np.random.default_rng(seed).choice(rows, len(rows)) for seed in population.seeds])
        table = DeviceRows(self.data, scaling, device)
        source = LoggedRows(table, torch.from_numpy(rows).to(device), config.batch_size)
        steps = config.steps or default_steps(len(self.data), config.batch_size)
        return Trainer(learner.to(device), source, population.seeds, steps, self.runtime)

    def run(self, folder: RunFolder, watchers: Watchers) -> dict[str, Any]:
        """Train, save the ensemble in the folder, and return the run's summary."""
        data, config = self.data, self.config
        scaling, standard = self.scales()
        varies = standard.scale > 0
        outputs = standard if config.standardise else Affine(np.where(varies, 0, standard.shift), varies * 1.0)
        training_rows, all_held_out = split(data, self.seed)
        held_out = evenly(all_held_out, MOST_CHECKED)
        trainer = self.trainer(scaling, outputs, training_rows)
        assert isinstance(trainer.learner, GaussianMember) and isinstance(trainer.source, LoggedRows)

        best = EarlyStopping(
            trainer, trainer.learner, trainer.source.table(torch.tensor(held_out, device=trainer.device))
        )
        stretch = whole_blocks(len(training_rows) / config.batch_size if config.check_each_pass else trainer.steps / 20)
        names = [f"member={index}" for index in range(config.members)]
        run_loop("ensemble", trainer, names, folder, [best, *watchers(trainer)], stretch)

        ranking = best.error.argsort(stable=True)[: int(best.error.isfinite().sum())]
        if len(ranking) < config.elites:
            raise InputError(f"Only {len(ranking)} ensemble members stayed finite. Lower --rate and train again.")
        ensemble = Ensemble(
            schema=data.schema,
            weights={name: weight.cpu()[ranking].transpose(0, 1) for name, weight in best.weights.items()},
            width=config.width,
            depth=config.depth,
            elites=config.elites,
            inputs=scaling.observations.joined(scaling.actions),
            outputs=outputs,
            spread=standard.scale,
            episodes_end=bool(data.terminals.any()),
        )
        ensemble.calibrate(data.observations[held_out], data.schema.encode(data.actions[held_out]))
        diagnosis = Diagnosis(ensemble, data, all_held_out, MOST_CHECKED)
        ensemble.recalibrate(diagnosis.deviations)
        ensemble.save(folder.path)
        if config.figures:
            with closing(Board(folder.path / "events", ["held-out"], 0)) as board:
                board.images(held_out_figures(diagnosis), trainer.step)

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
        return summary | {"held_out": diagnosis.summary}
