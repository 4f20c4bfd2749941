"""The user's formulas, computed on imagined steps."""

import numpy as np
import torch
from torch import Tensor, nn

from leadline.data.dataset import Dataset
from leadline.data.episodes import ages, evenly
from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Schema
from leadline.engine.spaces import ActionSpace
from leadline.errors import InputError

CHECKED_ROWS = 5_000


class StepFormula(nn.Module):
    """Takes scaled features, actions and next features. It works in float64, in the user's units.

    Values that have been held in float32 on the scale `held` are rounded to about five digits of it, so that a test
    such as `occupied = 1` comes out as in the logs. Raises `InputError` if it reads something that is not there.
    """

    matrix: Tensor
    shift: Tensor
    per_unit: Tensor

    def __init__(self, text: str, schema: Schema, scaling: Scaling, held: Scaling | None = None) -> None:
        from leadline.data.tensor_formula import TensorFormula

        following = [f"next_{name}" for name in schema.observations]
        own = [*schema.observations, *schema.actions]
        super().__init__()
        self.formula = TensorFormula(text, own + [name for name in following if name not in own])
        self.current, names = len(following), [*schema.features, *schema.encoded_actions, *following]
        scale, self.rounds = self._of_row(scaling), held is not None
        picks = np.zeros((len(names), len(self.formula.inputs)))
        for position, key in enumerate(self.formula.inputs):
            column, back = (key, "") if isinstance(key, str) else (key[0], f"[-{key[1]}]")
            is_choice = schema.discrete and column == schema.actions[0]
            for name, value in zip(schema.encoded_actions, schema.choices, strict=True) if is_choice else [(column, 1)]:
                if name + back not in names:
                    raise InputError(f"The formula {text!r} looks further back than --history {schema.history}.")
                picks[names.index(name + back), position] = value
        self.used = np.flatnonzero(picks.any(1)).tolist()
        self.register_buffer("matrix", torch.tensor(scale.scale[:, None] * picks)[None, self.used], persistent=False)
        self.register_buffer("shift", torch.tensor(scale.shift @ picks)[None], persistent=False)
        spread = self._of_row(held or scaling).scale @ np.abs(picks)
        digits = np.ceil(4 - np.log10(spread.clip(min=1e-12))).clip(min=0)
        self.register_buffer("per_unit", torch.tensor(10**digits)[None], persistent=False)

    def _of_row(self, scaling: Scaling) -> Affine:
        return scaling.observations.joined(scaling.actions).joined(scaling.observations[: self.current])

    def values(self, observations: Tensor, actions: Tensor, following: Tensor) -> dict[object, Tensor]:
        row = torch.cat([observations, actions, following[..., : self.current]], -1)
        used = torch.stack([row[..., column] for column in self.used or [0]], -1).double()
        columns = used[..., : len(self.used)] @ self.matrix[0] + self.shift[0]
        if self.rounds:
            columns = (columns.detach() * self.per_unit[0]).round() / self.per_unit[0] + (columns - columns.detach())
        return dict(zip(self.formula.inputs, columns.unbind(-1), strict=True)) or {None: used[..., 0]}

    def forward(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        return self.formula(self.values(observations, actions, following))

    def margin(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """For a condition: positive where it holds, by how far."""
        return self.formula.margin(self.values(observations, actions, following))


def unscaled(schema: Schema) -> Scaling:
    """For a formula that is given rows in the user's units."""
    return Scaling(*(Affine.identity(size) for size in (len(schema.features), len(schema.encoded_actions), 1)))


def held_scale(data: Dataset) -> Scaling:
    """The scale on which models hold these logs."""
    return Scaling(data.observation_scale, ActionSpace.of(data.schema).scale, Affine.identity(1))


def logged_steps(data: Dataset, rows: np.ndarray) -> list[Tensor]:
    """What such a formula takes, for these logged rows."""
    parts = data.observations[rows], data.schema.encode(data.actions[rows]), data.following(rows)
    return [torch.tensor(part, dtype=torch.float64) for part in parts]


def computable(data: Dataset, formulas: dict[str, str] | None = None) -> dict[str, str]:
    """The formulas, by default the dataset's, that a model can compute and that give the logged values."""
    found, logged = {}, {"reward": data.rewards, "terminal": data.terminals}
    for outcome, text in (formulas or data.formulas).items():
        try:
            formula = StepFormula(text, data.schema, unscaled(data.schema))
        except InputError:
            continue
        whole = ages(data.ends) >= formula.formula.lag
        rows = np.r_[evenly(np.flatnonzero(whole), CHECKED_ROWS), evenly(np.flatnonzero(whole & data.terminals), 100)]
        values = logged[outcome][rows].astype(float)
        if np.allclose(formula(*logged_steps(data, rows)), values, 1e-4, 1e-4 * values.std()):
            found[outcome] = text
    return found
