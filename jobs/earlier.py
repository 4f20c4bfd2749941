"""The run that `--init` names: what a new run takes from it, and keeps a copy of, so that it is only ever read once."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from leadline.console import say
from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.data.load import Source
from leadline.data.pieces import check_columns, own_columns, rows_of
from leadline.data.recorded import recorded_data
from leadline.data.schema import Schema
from leadline.dynamics import lineage
from leadline.dynamics.fitting import continued_split
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.trained import Dynamics
from leadline.engine.record import Record
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError
from leadline.jobs.additions import Limits, Moves
from leadline.jobs.loading import POLICY_FILE, RunPath, dynamics_folder, load_dynamics, policy_runs
from leadline.jobs.methods import ALL_METHODS
from leadline.jobs.prepare import checked_data, reading_for
from leadline.jobs.results import parts_for
from leadline.jobs.seeing import encoder_of, seen_anew
from leadline.jobs.warm_start import WarmStart, copy_of
from leadline.parts import Using, name_of, offered
from leadline.policies.method import Method


@dataclass(frozen=True)
class Earlier:
    path: Path
    using: Using = ()

    @classmethod
    def at(cls, run: RunPath, out: RunFolder, using: Using = ()) -> "Earlier":
        earlier = cls(Path(run).resolve(), parts_for(run, using))
        if out.path.resolve().is_relative_to(earlier.path):
            raise InputError(f"--out must lie outside {Path(run)}, which is left as it is.")
        if earlier.model is None and not earlier.policies:
            raise InputError(f"{Path(run)} has no model or policy yet. Continue it with `leadline resume`.")
        return earlier

    @cached_property
    def record(self) -> Record:
        return RunFolder(self.path).record

    @cached_property
    def model(self) -> Dynamics | None:
        has_one = self.record.model_based or self.record.method in ("dynamics", "auto")
        return load_dynamics(self.path, self.using) if has_one else None

    @cached_property
    def encoder(self) -> Encoder | None:
        return encoder_of(self.path)

    def needed_model(self) -> Dynamics:
        if self.model is None:
            raise InputError(f"The run in --init is of {self.record.method}, which has no model to start from.")
        return self.model

    @cached_property
    def policies(self) -> list[WarmStart]:
        return [WarmStart.of(run, self.using) for run in policy_runs(self.path) if (run / POLICY_FILE).is_file()]

    @cached_property
    def starts(self) -> list[WarmStart]:
        """Those whose method is at hand."""
        return [own for own in self.policies if (name := own.about.method) in ALL_METHODS or offered(name, self.using)]

    @property
    def schema(self) -> Schema:
        if self.policies:
            return self.policies[0].about.schema
        return self.needed_model().schema

    def read(self, source: Source, reading: dict[str, Any]) -> Dataset:
        """New logs, read as this run's own were, with the context and the history that it gave them."""
        data, schema = checked_data(source, reading_for(self.record, source, reading)), self.schema
        data = seen_anew(data, self.encoder)
        check_columns(schema, data.schema, "the run in --init")
        names = data.schema.observations
        schema = replace(schema, observations=names, context=tuple(name for name in schema.context if name in names))
        data = conformed(data, schema, limits=False)
        if (data.schema.context, data.schema.history) != (schema.context, schema.history):
            raise InputError(
                f"The run in --init has the context {list(schema.context)} and a history of {schema.history}, but the "
                f"data has {list(data.schema.context)} and {data.schema.history}. Give the same."
            )
        return data

    def bounds(self, limit: Limits, max_move: Moves, keeps_limits: bool = True) -> tuple[Limits, Moves]:
        """What kept the earlier policy safe holds for the new one too, unless others are given."""
        limits = self.schema.limits
        if limits and not keeps_limits:
            say(f"Warning: This method cannot keep the limits of the run in --init: {', '.join(limits)}.")
        moves = [max(move, np.finfo(float).tiny) for move in self.schema.max_move]
        return limit or (limits if keeps_limits else ()), max_move if np.size(max_move) else moves

    def check_history(self, data: Dataset) -> None:
        if data.schema.history != self.schema.history:
            raise InputError(
                f"This job needs a history of {data.schema.history}, but the run in --init has {self.schema.history}. "
                "Train that one with --history, or leave out --init."
            )

    def kind(self, named: type[Dynamics] | None = None) -> type[Dynamics]:
        """That of its model, which is the only kind that can go on from it."""
        kind = type(self.needed_model())
        if named is not None and name_of(named) != name_of(kind):
            raise InputError(f"The model in --init is {name_of(kind)}, not {name_of(named)}.")
        return kind

    def start_for(self, method: Method) -> WarmStart | None:
        """Its policies that are nearest in kind to this method's, if any can be gone on from."""
        able = [each for each in self.starts if each.suits(method)]
        return max(able, key=lambda each: each.likeness(method), default=None)

    def shaped(self, method: Method, given: Iterable[str] = ()) -> Method:
        """With the shapes of the earlier networks, except for those settings that were given."""
        for start in sorted(self.starts, key=lambda each: each.likeness(method), reverse=True):
            names = start.shapes.keys() & (method.hints().keys() - {*given, *method.ignored_on(self.schema)})
            if start.suits(shaped := method.changed({name: start.shapes[name] for name in names})):
                return shaped
        return method

    def announce(self, method: Method, continues_model: bool) -> None:
        """Say what a method starts from. That must be something."""
        if start := self.start_for(method):
            say(f"{method.name} starts from the {start.method.name} policy of {self.path}.")
        elif not continues_model:
            raise InputError(
                f"The run in --init has nothing that {method.name}, with these settings, can start from. Leave out "
                "--init, or use that run's method and the shapes of its networks."
            )
        elif self.policies:
            say(f"{method.name} starts from the model of {self.path}, but cannot use its policy.")

    def recall_rows(self, data: Dataset) -> None:
        """Make sure that its model knows which rows it has met."""
        if lineage.MET not in (model := self.needed_model()).held_out:
            _recall_rows(model, RunFolder(dynamics_folder(self.path)).record, data)

    def check_rows(self, data: Dataset) -> None:
        """Refuse data that leaves nothing to hold out, or nothing else."""
        self.recall_rows(data)
        if min(map(len, continued_split(data, 0, self.needed_model()))) < 3:
            raise InputError(
                "The run in --init has learned from all of these rows, so none is left to check the new model on. Add "
                "newer logs, or reuse its model as it is, with --dynamics."
            )

    def keep(self, folder: Path, methods: Iterable[Method] = ()) -> None:
        """Copy into a new run's folder all that it starts from."""
        (kept := folder / "init").mkdir()
        if self.encoder is not None:
            self.encoder.save(folder)
            self.encoder.save(kept)
        if self.model is not None:
            self.model.save(kept)
        for method in methods:
            if start := self.start_for(method):
                start.save(copy_of(kept, method))


def _recall_rows(model: Dynamics, record: Record, data: Dataset) -> None:
    """A model of format 3 or older did not note its rows. They are read again, or else looked for among the new."""
    held_out = model.checked_rows
    with suppress(InputError):
        return lineage.remember(model, recorded_data(record.data), held_out)

    # Its scaling holds the exact mean of its rows, which no other stretch of that length will have.
    columns, count = own_columns(model.schema), record.data.rows
    centred = data.observations[:, columns] - model.inputs.shift[columns]
    sums = np.pad(centred.cumsum(0), ((1, 0), (0, 0)))
    gaps = np.abs((sums[count:] - sums[:-count]) / count * model.inputs.gain[columns]).max(1)
    if len(gaps) and gaps.min() < 1e-7:
        return lineage.remember(model, rows_of(data, gaps.argmin() + np.arange(count)), held_out)
    say(
        "Warning: The run in --init is of an earlier format, and its dataset is no longer where it was. That dataset "
        "is not within this one, so all of these rows are taken to be new. Leave out any that are not."
    )
