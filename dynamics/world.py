"""The learned MDP in the user's units, as NumPy arrays: what outside agents and the judge of policies step through."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from leadline.data.scaling import Affine, Scaling
from leadline.data.schema import Array
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.gaussian.network import Prediction
from leadline.dynamics.mdp import LearnedMDP, Step, ran_away
from leadline.dynamics.uncertainty import Measure
from leadline.engine.noise import FreshNoise


class Outcomes(NamedTuple):
    """One step of many episodes."""

    next_observations: Array
    rewards: Array
    """Before any penalty."""
    terminals: Array
    """The probability that the episode ends here."""
    penalties: Array
    halted: Array
    uncertainty: Array
    """As a multiple of its mean on held-out data."""
    lost: Array
    """The model has run away. The state stays where it was, and nothing after this step means anything."""


class World:
    """`pessimism` works on rewards in the user's units, and on the standardised `measure`."""

    def __init__(
        self,
        ensemble: Ensemble,
        measure: Measure = "total",
        pessimism: Callable[[Step], Step] | None = None,
    ) -> None:
        features = len(ensemble.schema.features)
        self.scaling = Scaling(ensemble.inputs[:features], ensemble.inputs[features:], Affine.identity(1))
        self.mdp, self.pessimism = LearnedMDP(ensemble, self.scaling, measure), pessimism
        self.schema, self.typical = ensemble.schema, float(ensemble.reference(measure, True).mean())
        self.stretch, self.threshold = torch.tensor(ensemble.stretch).float(), ensemble.threshold(measure)

    @torch.inference_mode()
    def step(
        self, observations: Array, actions: Array, rng: np.random.Generator | None, elites: Array | None = None
    ) -> Outcomes:
        """Each row's outcome is drawn with the calibrated spread from its entry in `elites`, or from a random one.

        The number after the last elite's stands for their mean. With no `rng`, the outcome is that mean itself.
        """
        states = torch.from_numpy(self.scaling.observations.apply(observations))[None]
        scaled = torch.from_numpy(self.scaling.actions.apply(self.schema.encode(actions)))[None]
        if rng is None:
            step = self.mdp(states, scaled, None)
        else:
            elites = rng.integers(self.mdp.elites, size=len(actions)) if elites is None else elites
            elite = torch.from_numpy(elites)[None]
            prediction, ending = self.mdp.predict(states, scaled)
            parts = prediction.mean, prediction.std * self.stretch, torch.sigmoid(ending)
            mean, std, chance = (torch.cat([each, each.mean(1, keepdim=True)], 1) for each in parts)
            outcome = self.mdp.sample(Prediction(mean, std), FreshNoise(rng), elite)
            step = self.mdp.step(
                states, scaled, outcome, chance.gather(1, elite[None])[0], self.mdp.uncertainty(prediction)
            )
        step = step if self.pessimism is None else self.pessimism(step)
        lost = ran_away(step.next_observations, torch.zeros_like(states))

        def plain(values: Tensor) -> Array:
            return np.asarray(values[0].numpy(), float)

        following = self.scaling.observations.invert(
            plain(torch.where(lost[..., None], states, step.next_observations))
        )
        figures = step.rewards, step.terminals, step.penalties, step.halted, step.uncertainty / self.typical
        rewards, terminals, penalties, halted, uncertainty = map(plain, figures)
        return Outcomes(following, rewards, terminals, penalties, halted > 0, uncertainty, lost[0].numpy())
