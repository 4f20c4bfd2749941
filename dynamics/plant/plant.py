"""The kind of model for a plant that was logged under feedback."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.scaling import Affine
from leadline.data.schema import Array
from leadline.dynamics.figures import diagnose
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.formulas import computable
from leadline.dynamics.model import Binding
from leadline.dynamics.plant.checks import agreement, natural_experiments
from leadline.dynamics.plant.continuing import continued_forms, continued_log, continued_structure
from leadline.dynamics.plant.identify import forms, identify
from leadline.dynamics.plant.log import MOST_ROWS, Log, Window
from leadline.dynamics.plant.model import PlantModel
from leadline.dynamics.plant.network import PlantNetwork
from leadline.dynamics.plant.outcomes import OutcomeNetwork
from leadline.dynamics.plant.structure import Structure, find_structure
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.uncertainty import Measure, Prediction, measure_of
from leadline.engine.config import Config, Range, Size
from leadline.engine.noise import derive_seed
from leadline.engine.transitions import as_digits
from leadline.errors import InputError

# However well members agree on held-out rows, disagreeing by this share of a typical change still counts as usual.
TOLERATED = 0.15
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class PlantConfig(Config):
    units: Annotated[int, Range(0, 200)] = 32
    """The most gated units in a member. With none, the model is linear."""
    steps: Size = 1_500
    """Updates of the network for a reward or an ending that no formula gives."""
    figures: bool = True
    """Draw the held-out diagnostics, for TensorBoard and `leadline report`."""


@dataclass(kw_only=True)
class Plant(Dynamics):
    name = "plant"
    Config = PlantConfig
    replays = True

    structure: Structure
    window: Window
    scale: Affine
    """Of a row."""

    @classmethod
    def fit(cls, job: Fitting) -> tuple[Self, dict[str, Any]]:
        data, log, schema = job.data, continued_log(job.origin) if job.origin else Log(job.data), job.data.schema
        if not log.outputs:
            raise InputError("Every observation is context, so there is nothing that an action could move.")
        structure = find_structure(log, schema.history if data.history_given else None)
        structure = continued_structure(job.origin, log, structure) if job.origin else structure
        wanted = forms(log, structure, job.config.units, data.history_given)
        wanted = continued_forms(job.origin, wanted) if job.origin else wanted
        usable = log.usable(max(form.history for form in wanted))
        training, held_out = (rows[usable[rows]] for rows in job.split)
        if len(training) < 30 or len(held_out) < 3:
            raise InputError(f"Too few rows have {structure.history} earlier ones in their episode. Lower --history.")
        network, kept, errors = identify(log, structure, wanted, training, held_out, job.seed, job.origin)

        scaling, standard = job.scales
        formulas, seen = computable(data), len(schema.observations)
        learned = np.r_[np.isin(np.arange(seen), log.outputs), "reward" not in formulas]
        outputs = Affine(np.zeros(seen), log.scale.scale[:seen]).joined(scaling.rewards)
        plant = cls(
            schema=schema,
            weights={f"network.{name}": tensor for name, tensor in network.state_dict().items()},
            elites=len(kept),
            inputs=scaling.observations.joined(scaling.actions),
            outputs=Affine(outputs.shift, outputs.scale * learned),
            spread=standard.scale * learned,
            episodes_end=bool(data.terminals.any()),
            formulas=formulas,
            worst_reward=float(data.rewards.min()),
            checks=[
                agreement(log, structure, network, training),
                natural_experiments(log, structure, network, held_out),
            ],
            structure=structure,
            window=network.window,
            scale=log.scale,
        )
        reward_errors = plant._learn_outcomes(log, job)
        noise = torch.full((plant.elites, seen + 1), 1e-9)
        noise[:, log.outputs] += plant._residuals(log, held_out).std(0)
        plant.weights["noise"] = torch.cat([noise[:, :-1], noise[:, -1:] + reward_errors], 1)
        members = [
            {"steps": 0, "holdout_error": float(error), "holdout_log_likelihood": None, "form": asdict(form)}
            | {"elite": True, "diverged": False}
            for form, error in zip(kept, errors, strict=True)
        ]
        summary = {"steps": 0, "updates_per_second": 0.0, "members": members, "plant": plant.describe()}
        return plant, summary | diagnose(plant, job, job.config.figures)

    def continued(self, usual: PlantConfig, settings: Mapping[str, Any]) -> PlantConfig:
        return usual.changed(settings)

    def describe(self) -> dict[str, Any]:
        names, structure = self.schema.observations, self.structure
        outputs = [names[column] for column in self.moved]
        delays = zip(self.schema.encoded_actions, structure.dead_times, strict=True)
        return {
            "history": structure.history,
            "goals": [names[column] for column in structure.goals],
            "dead_times": {action: dict(zip(outputs, own, strict=True)) for action, own in delays},
            "checks": [asdict(check) for check in self.checks],
        }

    @property
    def moved(self) -> list[int]:
        """The observations that are not context."""
        return [column for column, name in enumerate(self.schema.observations) if name not in self.schema.context]

    def _part(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): each for name, each in self.weights.items() if name.startswith(prefix)}

    def network(self) -> PlantNetwork:
        return PlantNetwork(self.window, **{name: each.clone() for name, each in self._part("network.").items()})

    def outcomes(self) -> OutcomeNetwork | None:
        if not (weights := self._part("outcomes.")):
            return None
        with torch.random.fork_rng(devices=[]):
            network = OutcomeNetwork(self.window.width, self.moved, weights["gaps"][0].clone(), self.elites)
        network.load_state_dict(weights)
        return network.requires_grad_(False)

    def _changes(self, log: Log, rows: Array) -> Tensor:
        """What each member expects of these logged rows."""
        network, blocks = self.network(), np.array_split(rows, -(-len(rows) // _BLOCK_ROWS))
        return torch.cat([network(torch.from_numpy(log.read(block, self.window))) for block in blocks])

    def _residuals(self, log: Log, rows: Array) -> Tensor:
        return torch.from_numpy(log.changes[rows, None]) - self._changes(log, rows)

    def _learn_outcomes(self, log: Log, job: Fitting) -> Tensor | float:
        """Returns each member's held-out error in the scaled reward."""
        data = job.data
        if "reward" in self.formulas and ("terminal" in self.formulas or not self.episodes_end):
            return 0.0
        gaps = torch.zeros(self.window.width, len(log.followed))
        for position, (goal, output) in enumerate(log.followed.items()):
            gaps[goal, position], gaps[output, position] = self.scale.scale[goal] * self.scale.gain[output], -1
        training, held_out = (evenly(rows, 2 * MOST_ROWS) for rows in job.split)
        rows, rewards = torch.from_numpy(log.rows), torch.from_numpy(self.outputs[-1:].apply(data.rewards))
        terminals = torch.from_numpy(data.terminals[training]).float()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(derive_seed(job.seed, "outcomes"))
            network = OutcomeNetwork(self.window.width, log.outputs, gaps, self.elites)
            network.fit(rows[training], self._changes(log, training), rewards[training], terminals, job.config.steps)
        self.weights |= {f"outcomes.{name}": tensor for name, tensor in network.state_dict().items()}
        with torch.no_grad():
            guesses = network(rows[None, None, held_out], self._changes(log, held_out).transpose(0, 1)[None])[0][0]
        return torch.std(guesses - rewards[held_out], 1, keepdim=True)

    @cached_property
    def _replays(self) -> dict[Dataset, dict[str, Any]]:
        return {}

    def replay(self, data: Dataset) -> dict[str, Any]:
        """The tables from which `PlantModel` replays these logs. After an episode's end, it is played again."""
        if data not in self._replays:
            log, numbers = Log(data, self.scale), np.arange(len(data))
            residuals = self._residuals(log, numbers).numpy()
            residuals *= data.next_known[:, None, None]
            successors = np.where(
                data.ends, numbers - log.ages + np.minimum(self.window.history, log.ages // 2), numbers + 1
            )
            ordinary = log.usable(min(self.window.history, int(log.ages.max()) - 1))
            self._replays[data] = {
                "rows": log.rows,
                "ages": log.ages,
                "following": log.next,
                "successors": as_digits(torch.from_numpy(successors)),
                "ends": data.ends.astype(np.float32),
                "residuals": np.concatenate([residuals, residuals.mean(1, keepdims=True)], 1),
                "ordinary": np.flatnonzero(ordinary),
            }
        return self._replays[data]

    def bind(self, binding: Binding) -> PlantModel:
        return PlantModel(self, binding)

    def reference(self, measure: str | Measure, standardised: bool) -> Tensor:
        """Exact members can agree on held-out rows so closely that any new controller would look unknown."""
        spread = torch.tensor(self.spread * self.outputs.gain).float()
        mean = TOLERATED * torch.linspace(-1.5, 1.5, self.elites).view(1, -1, 1, 1) * spread
        least = measure_of(measure)(Prediction(mean, torch.zeros_like(mean)).scaled(self.units(standardised)))
        return super().reference(measure, standardised).clamp(min=float(least))
