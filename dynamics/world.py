"""A model in the user's units, as NumPy arrays: what outside agents and the judge of policies step through."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leadline.data.dataset import Dataset
from leadline.data.schema import Array
from leadline.dynamics.model import Binding, Known, Step, ran_away
from leadline.dynamics.trained import Dynamics
from leadline.dynamics.uncertainty import Measure
from leadline.engine.noise import FreshNoise


class Outcomes(NamedTuple):
    """One step of many episodes."""

    states: Array
    """To pass to the next step."""
    next_observations: Array
    rewards: Array
    """Before any penalty."""
    terminals: Array
    """The probability that the episode ends here."""
    penalties: Array
    floors: Array
    halted: Array
    uncertainty: Array
    """As a multiple of its mean on held-out data."""
    cut: Array
    """This step holds, but the model cannot go on after it."""
    lost: Array
    """The model has run away. The state stays where it was, and nothing after this step means anything."""


class World:
    """`pessimism` works on rewards in the user's units, and on the standardised `measure`.

    Outcomes are drawn with the calibrated spread, or with no `rng` are the expected ones. `members` is as for
    `Model.step`.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        data: Dataset,
        measure: str | Measure = "total",
        pessimism: Callable[[Step], Step] | None = None,
        known: Known | None = None,
        replayed: bool = False,
    ) -> None:
        self.data, self.scaling, self.pessimism = data, dynamics.scaling, pessimism
        self.model = dynamics.bind(
            Binding(self.scaling, data, measure, known or Known(), calibrated=True, replayed=replayed)
        )
        self.typical, self.threshold = float(dynamics.reference(measure, True).mean()), dynamics.threshold(measure)

    @torch.inference_mode()
    def start(self, rows: Array, rng: np.random.Generator | None, members: Array | None = None) -> Array:
        """The states of the logged rows with these numbers."""
        observations = _batch(self.scaling.observations.apply(self.data.observations[rows]))
        return self.model.start(observations, _batch(rows), *_draws(rng, members))[0].numpy().copy()

    @torch.inference_mode()
    def step(
        self, states: Array, actions: Array, rng: np.random.Generator | None, members: Array | None = None
    ) -> Outcomes:
        state, scaled = _batch(states), _batch(self.scaling.actions.apply(self.data.schema.encode(actions)))
        step, following = self.model.step(state, scaled, *_draws(rng, members))
        step = step if self.pessimism is None else self.pessimism(step)
        lost = ran_away(step.next_observations, torch.zeros_like(step.observations))
        following = torch.where(lost[..., None], state, following)

        def plain(values: Tensor) -> Array:
            return np.asarray(values[0].numpy(), float)

        return Outcomes(
            following[0].numpy(),
            self.scaling.observations.invert(plain(self.model.observe(following))),
            rewards=plain(step.rewards),
            terminals=plain(step.terminals),
            penalties=plain(step.penalties),
            floors=plain(step.floors),
            halted=plain(step.halted) == 1,
            uncertainty=plain(step.uncertainty) / self.typical,
            cut=plain(step.cut) > 0,
            lost=lost[0].numpy(),
        )


def _batch(values: Array) -> Tensor:
    return torch.tensor(values)[None]


def _draws(rng: np.random.Generator | None, members: Array | None) -> tuple[FreshNoise | None, Tensor | None]:
    return None if rng is None else FreshNoise(rng), None if members is None else _batch(members)
