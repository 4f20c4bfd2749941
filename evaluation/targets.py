"""The policies to be judged, as the estimators see them: many at once, whoever made them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
import scipy
import torch

from leadline.data.dataset import Dataset
from leadline.data.inputs import checked_actions
from leadline.data.schema import Array, Schema
from leadline.dynamics.formulas import unscaled
from leadline.engine.actuators import Actuators
from leadline.errors import InputError
from leadline.policies.policy import Policy

_BLOCK_ROWS = 4096


@runtime_checkable
class Acts(Protocol):
    """All that a policy of the user's own needs. To be judged as it samples, it has `sample` and `log_prob` too.

    One that also has `reset` is taken to have a memory. Each episode gets a copy of it, and gives it one row at a time.
    """

    def act(self, observations: Array) -> Any:
        """An action for each row."""


def _columns(schema: Schema) -> list[str]:
    return schema.features + schema.encoded_actions


class TargetPolicy:
    """One policy, judged by what `act` does, or with `sampled` by what `sample` does.

    A policy of the user's own is given the first `width` features: those of the data as the user read it. If it is
    `held` to the schema's largest moves, they are imposed on whatever it asks for.
    """

    def __init__(
        self, policy: Acts, schema: Schema, sampled: bool = False, width: int | None = None, held: bool = False
    ) -> None:
        if sampled and not all(hasattr(policy, name) for name in ("sample", "log_prob")):
            raise InputError("To be judged as it samples, a policy needs `sample` and `log_prob`.")
        if not isinstance(policy, Acts):
            raise InputError(f"A policy needs a method `act`, and this {type(policy).__name__} has none.")
        if isinstance(policy, Policy):
            width, history = len(policy.schema.features), min(policy.schema.history, schema.history)
            if (own := _columns(policy.schema)) != _columns(replace(schema, history=history)):
                raise InputError(f"The policy was trained on the columns {own}, but the data has {_columns(schema)}.")
        self.policy: Any = policy
        self.schema, self.sampled = schema, sampled
        self.plans = isinstance(policy, Policy) and policy.actor.plans
        self.resets = callable(getattr(policy, "reset", None)) and not sampled
        self.width = len(schema.observations) if self.resets else width or len(schema.features)
        self.remembers = self.plans or self.resets
        """Whether it can only be played through whole episodes."""
        self.actuators = Actuators(replace(schema, levels=()), unscaled(schema), torch.float64) if held else None
        self.blurred = not sampled and not schema.discrete
        """Whether `log_probs` are those of a blurred copy."""

    def actions(self, observations: Array, rng: np.random.Generator) -> Array:
        """Shaped as the dataset's are."""
        blocks = np.array_split(observations[:, : self.width], -(-len(observations) // _BLOCK_ROWS))
        parts = [self.policy.sample(block, rng)[0] if self.sampled else self.policy.act(block) for block in blocks]
        return self._checked(np.concatenate(parts), observations)

    def _checked(self, actions: Array, observations: Array) -> Array:
        encoded = checked_actions(actions, self.schema, len(observations))
        if self.actuators is not None:
            encoded = self.actuators(torch.tensor(encoded)[None], torch.tensor(observations)[None])[0].numpy()
        return actions.reshape(-1) if self.schema.discrete else encoded

    def rehearse(self, data: Dataset) -> None:
        """Refuse a policy that cannot act, before anything is trained for its sake."""
        self.episode(np.random.default_rng(0))(data.observations[:2].astype(float), np.ones(2, bool))

    def _one_by_one(self) -> Callable[[Array, Array], Array]:
        copies: list[Any] = []

        def act(observations: Array, live: Array) -> Array:
            while len(copies) < len(observations):
                copies.append(copy.deepcopy(self.policy))
                copies[-1].reset()
            rows = observations[live, : self.width]
            actions = [np.ravel(copies[lane].act(row)) for lane, row in zip(np.flatnonzero(live), rows, strict=True)]
            return self._checked(np.array(actions), observations[live])

        return act

    def episode(self, rng: np.random.Generator) -> Callable[[Array, Array], Array]:
        """For consecutive steps: from all observations and which are live, to the live ones' actions."""
        if self.resets:
            return self._one_by_one()
        if self.plans and not self.sampled:
            act = self.policy.episode()
            return lambda observations, live: act(observations[None, :, : self.width], live[None])[0, live]
        return lambda observations, live: self.actions(observations[live], rng)

    def log_probs(self, data: Dataset, rows: Array, episodes: int) -> Array:
        """Of these rows' logged actions.

        No logged amount is exactly a deterministic policy's, so that is blurred by a Gaussian, cut to the bounds,
        which narrows as `episodes` grows (Kallus and Zhou 2018, arXiv 1802.06037).
        """
        observations, logged = data.observations[rows, : self.width], data.actions[rows]
        if self.sampled:
            blocks: Sequence[Array] = np.array_split(np.arange(len(rows)), -(-len(rows) // _BLOCK_ROWS))
            return np.concatenate([self.policy.log_prob(observations[block], logged[block]) for block in blocks])
        own = self.actions(observations, np.random.default_rng(0))
        if self.schema.discrete:
            return np.where(own == logged, 0.0, -np.inf)
        low, high = np.array(self.schema.low), np.array(self.schema.high)
        free = high > low
        width = 0.15 * (high - low)[free] * episodes ** (-1 / (free.sum() + 3))
        own = own.clip(low, high)[:, free]
        inside = scipy.special.ndtr((high[free] - own) / width) - scipy.special.ndtr((low[free] - own) / width)
        return np.asarray((scipy.stats.norm.logpdf(logged[:, free], own, width) - np.log(inside)).sum(1))
