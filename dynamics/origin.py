"""An earlier model, as a starting point for one of new logs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from leadline.data.dataset import Dataset
from leadline.data.episodes import evenly
from leadline.data.pieces import VARIANT, own_columns
from leadline.data.scaling import Affine
from leadline.data.schema import Array

if TYPE_CHECKING:
    from leadline.dynamics.trained import Dynamics

CODE_ROWS, CODE_ROUNDS = 1_000, 20
# A step of one in a code costs as much as an error of this many spreads in every outcome of every row.
CODE_PRICE = 0.01


@dataclass(frozen=True)
class Origin:
    """The model has the data's columns, and those that told its variants apart if it was trained on several."""

    model: "Dynamics"
    data: Dataset
    rows: Array
    """Those of the data that may be learned from."""

    @cached_property
    def inputs(self) -> list[int]:
        """Where each of the data's features, and then each action, is among the model's inputs."""
        schema = self.model.schema
        names = [*schema.features, *schema.encoded_actions]
        return [place for place, name in enumerate(names) if not name.startswith(VARIANT)]

    @cached_property
    def outcomes(self) -> list[int]:
        """The same for each observation, and then the reward, among its outcomes."""
        return [*own_columns(self.model.schema), len(self.model.schema.observations)]

    @cached_property
    def code(self) -> Array:
        """The blend of the model's variants under which it predicts the data best. Each of its own is one-hot."""
        model, data = self.model, self.data
        seen, variants = len(data.schema.observations), len(model.schema.observations) - len(data.schema.observations)
        if not variants:
            return np.empty(0)
        rows = evenly(self.rows[data.next_known[self.rows]], CODE_ROWS)
        inputs = np.hstack([data.observations[rows], data.schema.encode(data.actions[rows])])
        logged = np.c_[(data.following(rows) - data.observations[rows])[:, :seen], data.rewards[rows]]
        targets, units = model.outputs[self.outcomes].apply(logged), model.units(True).numpy()[self.outcomes]

        def blend(offsets: Array) -> Array:
            """It sums to one, as every code that the model has seen does."""
            return np.asarray(1 / variants + offsets - offsets.mean())

        def errors(offsets: Array) -> Array:
            coded = np.tile(self._coded(blend(offsets)), (len(rows), 1))
            coded[:, self.inputs] = inputs
            features, actions = np.hsplit(coded, [len(model.schema.features)])
            guesses = model.run(features, actions).mixture()[0][0].numpy()[:, self.outcomes]
            return np.append((guesses - targets) * units, CODE_PRICE * np.sqrt(targets.size) * offsets)

        def slopes(offsets: Array) -> Array:
            return np.asarray(scipy.optimize.approx_fprime(offsets, errors, 0.01))

        found: Array = scipy.optimize.least_squares(errors, np.zeros(variants), slopes, max_nfev=CODE_ROUNDS).x
        return blend(found)

    @property
    def fixed(self) -> Array:
        """The model's scaled inputs: the code in its columns, and 0 in the others."""
        return np.asarray(self.model.inputs.apply(self._coded(self.code)))

    def _coded(self, code: Array) -> Array:
        """The model's mean inputs, but with this code in the present row and in each past one."""
        inputs = self.model.inputs.shift.copy()
        inputs[np.setdiff1d(np.arange(len(inputs)), self.inputs)] = np.tile(code, self.model.schema.history + 1)
        return np.asarray(inputs)

    def input_scale(self, own: Affine) -> Affine:
        return own.kept_as(self.model.inputs[self.inputs])

    def output_scale(self, own: Affine) -> Affine:
        return own.kept_as(self.model.outputs[self.outcomes])
