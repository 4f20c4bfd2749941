"""Trained policies as users meet them: NumPy in, NumPy out, in their own units."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from leadline.data.history import History
from leadline.data.inputs import checked_actions, checked_rows, shaped_rows
from leadline.data.scaling import Scaling
from leadline.data.schema import Array, Schema
from leadline.dynamics.formulas import unscaled
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.sight import Row, Sight, is_raw
from leadline.engine.actuators import Actuators
from leadline.engine.layers import set_products
from leadline.engine.noise import FreshNoise
from leadline.engine.population import tensors
from leadline.engine.small import in_numpy
from leadline.errors import InputError
from leadline.policies.networks import Actor
from leadline.policies.support import Support


def _bounds(schema: Schema) -> tuple[Array, Array]:
    """In float32, which environments expect, and rounded inwards; in float64 if that would be too coarse."""
    low, high = np.array(schema.low), np.array(schema.high)
    low32, high32 = low.astype(np.float32), high.astype(np.float32)
    is_exact = (low32 == low) & (high32 == high) & (low == high)
    if not (is_exact | (np.spacing(np.maximum(-low32, high32)) < 1e-6 * (high - low))).all():
        return low, high
    inner_low, inner_high = np.nextafter(low32, high32), np.nextafter(high32, low32)
    return np.where(low32 < low, inner_low, low32), np.where(high32 > high, inner_high, high32)


class Policies:
    """A snapshot of a whole population's policies, on the CPU in float32. One call acts for all of them."""

    def __init__(
        self, actor: Actor, schema: Schema, scaling: Scaling, support: Support, encoder: Encoder | None = None
    ) -> None:
        self.actor = copy.deepcopy(actor).cpu().requires_grad_(False)
        set_products(self.actor, torch.float32)
        self.schema, self.scaling, self.support = schema, scaling, support
        self.encoder = encoder
        """What turns frames into observations, if the data had cameras."""
        self._choices, (self._low, self._high) = np.array(schema.choices), _bounds(schema)
        self.actuators, self._width = Actuators(schema, unscaled(schema), torch.float64), len(schema.features)

    def __len__(self) -> int:
        return max(map(len, self.actor.parameters()))

    def __getitem__(self, member: int) -> "Policy":
        policy = Policy(self.actor, self.schema, self.scaling, self.support, self.encoder)
        for tensor in tensors(policy.actor).values():
            tensor.data = tensor.data[member % len(tensor)][None].clone()
        return policy

    def actions(self, observations: Array) -> Array:
        """From observations shaped (population, batch, feature)."""
        return self.episode()(observations)

    def episode(self) -> Callable[..., Array]:
        """The same for consecutive steps. A second argument may say which rows still need an action."""
        act = self.actor.episode()

        def actions(observations: Array, live: Array | None = None) -> Array:
            if observations.shape[:2] == (1, 1) and self._quick_actor is not None:
                return self._decode(self._quick_actor(self.scaling.observations.apply(observations)), observations)
            with torch.inference_mode():
                scaled = act(self._inputs(observations), None if live is None else torch.tensor(live))
                return self._decode(scaled.numpy(), observations)

        return actions

    @cached_property
    def _quick_actor(self) -> Callable[..., Array] | None:
        remembers = type(self.actor).episode is not Actor.episode
        return None if remembers else in_numpy(self.actor, np.full((1, 1, self._width), 0.1, np.float32))

    @cached_property
    def _quick_actuators(self) -> Callable[..., Array] | None:
        return in_numpy(self.actuators, np.array([[self.schema.low]], float), np.zeros((1, 1, self._width)))

    def _inputs(self, observations: Array) -> torch.Tensor:
        return torch.from_numpy(self.scaling.observations.apply(observations))

    def _decode(self, scaled: Array, features: Array) -> Array:
        if not np.isfinite(scaled).all():
            raise InputError("An observation is too far from the data for the policy to compute an action.")
        if self.schema.discrete:
            return np.asarray(self._choices[scaled.argmax(-1)])
        actions = np.minimum(np.maximum(self.scaling.actions.invert(scaled), self._low), self._high)
        if self.actuators.needed and actions.shape[:2] == (1, 1) and self._quick_actuators is not None:
            actions = self._quick_actuators(actions, features)
        elif self.actuators.needed:
            actions = self.actuators.forward(torch.from_numpy(actions), torch.tensor(features)).numpy()
        return np.asarray(actions, self._low.dtype)


class Policy(Policies):
    """One member's policy."""

    def act(self, observations: ArrayLike) -> Array:
        """The action for one observation, as `env.step` takes it, or an action for each row of many."""
        width = self._width
        if is_raw(observations, self.schema):
            raise InputError(
                "This policy tells speeds from the frame before. Use `policy.controller()`, which keeps it."
            )
        if self.schema.history and np.shape(observations)[-1:] == (len(self.schema.observations),):
            raise InputError(
                f"This policy also needs the last {self.schema.history} rows. Use `policy.controller()`, which keeps "
                f"them, or pass all {width} values named in `policy.schema.features`."
            )
        rows = checked_rows("observations", observations, width)
        actions = self.actions(rows.reshape(1, -1, width))[0]
        return actions if rows.ndim == 2 else actions[0]  # type: ignore[no-any-return]

    def outside_data(self, observations: Any) -> Array:
        """Whether each observation lies beyond the logged ones, where the policy's action is a guess."""
        if is_raw(observations, self.schema):  # Frames have no speeds, so only each column's range can tell.
            return np.asarray(self.support.beyond_range(torch.tensor(self.sight().next_row(observations))))
        rows = shaped_rows("observations", observations, len(self.schema.features))
        return np.asarray(self.support(torch.tensor(rows)))

    def sample(self, observations: ArrayLike, rng: np.random.Generator) -> tuple[Array, Array]:
        """Random actions and their log-probabilities: densities in the user's units, if actions are continuous."""
        rows = checked_rows("observations", observations, len(self.schema.features))
        inputs = self._inputs(rows.reshape(1, -1, rows.shape[-1]))
        with torch.inference_mode():
            scaled, log_probs = self.actor.sample(inputs, FreshNoise(rng))
        actions = self._decode(scaled.numpy(), rows.reshape(inputs.shape))[0]
        densities = log_probs.numpy()[0] - self.scaling.actions.log_volume
        return (actions, densities) if rows.ndim == 2 else (actions[0], densities[0])

    def log_prob(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The log-probability with which `sample` gives each of these actions."""
        rows = checked_rows("observations", observations, len(self.schema.features))
        inputs = self._inputs(rows.reshape(1, -1, rows.shape[-1]))
        scaled = self.scaling.actions.apply(checked_actions(actions, self.schema, inputs.shape[1]))
        with torch.inference_mode():
            densities = (
                self.actor.log_prob(inputs, torch.from_numpy(scaled)[None]).numpy()[0] - self.scaling.actions.log_volume
            )
        return np.asarray(densities if rows.ndim == 2 else densities[0])

    def sight(self) -> Sight:
        """Turns one episode's frames into this policy's observations."""
        if self.encoder is None:
            raise InputError("This policy has no encoder, so it takes no frames.")
        return Sight(self.encoder, self.schema)

    def controller(self) -> "Controller":
        return Controller(self)


class Controller:
    """Runs a policy through one episode, a step at a time, keeping any history or plan that it needs."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reset()

    def reset(self, observations: Any = (), actions: ArrayLike = ()) -> Self:
        """Call this between episodes. To take over a running plant, give its recent rows, oldest first."""
        schema = self.policy.schema
        self.history, self.episode = History(schema), self.policy.episode()
        self.previous: Array | None = None
        self.reading: Array | None = None
        self.sight = self.policy.sight() if self.policy.encoder else None
        if self.sight is not None and len(observations):
            observations = [self._observed(row) for row in observations]
        if np.size(observations) or np.size(actions):
            rows = np.atleast_2d(checked_rows("observations", observations, len(schema.observations)))
            for row, action in zip(rows, checked_actions(actions, schema, len(rows)), strict=True):
                self.history.features(row, action if self.previous is None else self.previous)
                self.previous = action
        return self

    def _observed(self, row: Any) -> Any:
        return self.sight.next_row(row) if self.sight is not None and is_raw(row, self.policy.schema) else row

    def act(self, observation: Row, applied: ArrayLike | None = None) -> Array:
        """The next action. Pass `applied` if the actuators are not where this controller last put them."""
        schema = self.policy.schema
        self.reading = checked_rows("observation", self._observed(observation), len(schema.observations))
        previous = self.previous if applied is None else checked_actions(applied, schema, 1)[0]
        features = self.history.features(self.reading, previous)
        actions = self.episode(features.reshape(1, -1, features.shape[-1]))[0]
        proposed: Array = actions if features.ndim == 2 else actions[0]
        self.previous = np.array(schema.encode(proposed))
        return proposed

    @property
    def hand_back(self) -> bool:
        """Whether the last reading lay outside the logged range, where the old controller should take over again."""
        return self.reading is not None and bool(self.policy.support.beyond_range(torch.tensor(self.reading)).any())
