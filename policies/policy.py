"""Trained policies as users meet them: NumPy in, NumPy out, in their own units."""

import copy
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from leadline.data.history import History
from leadline.data.inputs import checked_actions, checked_rows
from leadline.data.scaling import Scaling
from leadline.data.schema import Array, Schema
from leadline.engine.layers import set_products
from leadline.engine.noise import Noise
from leadline.engine.population import tensors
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

    def __init__(self, actor: Actor, schema: Schema, scaling: Scaling, support: Support) -> None:
        self.actor = copy.deepcopy(actor).cpu().requires_grad_(False)
        set_products(self.actor, torch.float32)
        self.schema, self.scaling, self.support = schema, scaling, support
        self._choices, (self._low, self._high) = np.array(schema.choices), _bounds(schema)

    def __len__(self) -> int:
        return len(next(self.actor.parameters()))

    def __getitem__(self, member: int) -> "Policy":
        policy = Policy(self.actor, self.schema, self.scaling, self.support)
        for tensor in tensors(policy.actor).values():
            tensor.data = tensor.data[member][None].clone()
        return policy

    def actions(self, observations: Array) -> Array:
        """From observations shaped (population, batch, feature)."""
        with torch.inference_mode():
            return self._decode(self.actor(self._inputs(observations)).numpy())

    def _inputs(self, observations: Array) -> torch.Tensor:
        return torch.from_numpy(self.scaling.observations.apply(observations))

    def _decode(self, scaled: Array) -> Array:
        if not np.isfinite(scaled).all():
            raise InputError("An observation is too far from the data for the policy to compute an action.")
        if self.schema.discrete:
            return np.asarray(self._choices[scaled.argmax(-1)])
        return np.asarray(
            np.minimum(np.maximum(self.scaling.actions.invert(scaled), self._low), self._high), self._low.dtype
        )


class Policy(Policies):
    """One member's policy."""

    def act(self, observations: ArrayLike) -> Array:
        """The action for one observation, as `env.step` takes it, or an action for each row of many."""
        width = len(self.schema.features)
        if self.schema.history and np.shape(observations)[-1:] == (len(self.schema.observations),):
            raise InputError(
                f"This policy also needs the last {self.schema.history} rows. Use `policy.controller()`, which keeps "
                f"them, or pass all {width} values named in `policy.schema.features`."
            )
        rows = checked_rows("observations", observations, width)
        actions = self.actions(rows.reshape(1, -1, width))[0]
        return actions if rows.ndim == 2 else actions[0]  # type: ignore[no-any-return]

    def outside_data(self, observations: ArrayLike) -> Array:
        """Whether each observation lies beyond the logged ones, where the policy's action is a guess."""
        rows = np.asarray(observations, np.float64)
        checked_rows("observations", np.zeros_like(rows), len(self.schema.features))
        return np.asarray(self.support(torch.tensor(rows)))

    def sample(self, observations: ArrayLike, rng: np.random.Generator) -> tuple[Array, Array]:
        """Random actions and their log-probabilities: densities in the user's units, if actions are continuous."""
        rows = checked_rows("observations", observations, len(self.schema.features))
        inputs = self._inputs(rows.reshape(1, -1, rows.shape[-1]))
        count = 1, inputs.shape[1] * len(self.schema.encoded_actions)
        noise = Noise(*(torch.from_numpy(draw(count, np.float32)) for draw in (rng.standard_normal, rng.random)))
        with torch.inference_mode():
            scaled, log_probs = self.actor.sample(inputs, noise)
        actions, densities = self._decode(scaled.numpy())[0], log_probs.numpy()[0] - self._log_volume()
        return (actions, densities) if rows.ndim == 2 else (actions[0], densities[0])

    def log_prob(self, observations: ArrayLike, actions: ArrayLike) -> Array:
        """The log-probability with which `sample` gives each of these actions."""
        rows = checked_rows("observations", observations, len(self.schema.features))
        inputs = self._inputs(rows.reshape(1, -1, rows.shape[-1]))
        scaled = self.scaling.actions.apply(checked_actions(actions, self.schema, inputs.shape[1]))
        with torch.inference_mode():
            densities = self.actor.log_prob(inputs, torch.from_numpy(scaled)[None]).numpy()[0] - self._log_volume()
        return np.asarray(densities if rows.ndim == 2 else densities[0])

    def _log_volume(self) -> float:
        scale = self.scaling.actions.scale
        return float(np.log(scale[scale > 0]).sum())

    def controller(self) -> "Controller":
        return Controller(self)


class Controller:
    """Runs a policy through one episode, a step at a time, keeping any history that it needs."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reset()

    def reset(self) -> Self:
        """Call this between episodes."""
        self.history = History(self.policy.schema)
        self.proposed: Array | None = None
        return self

    def act(self, observation: ArrayLike, applied: ArrayLike | None = None) -> Array:
        """The next action. Pass `applied` if the previous action was changed on its way to the plant."""
        schema = self.policy.schema
        observation = checked_rows("observation", observation, len(schema.observations))
        previous = self.proposed if applied is None else applied
        encoded = None if previous is None else checked_actions(previous, schema, 1)[0]
        self.proposed = self.policy.act(self.history.features(observation, encoded))
        return self.proposed
