"""A trained planner as users meet it: a policy that can also change its goal or its device."""

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from leadline.console import say
from leadline.data import columns
from leadline.data.relabel import Reward, reward_formula
from leadline.data.schema import Array
from leadline.dynamics.latent.sight import Row
from leadline.dynamics.pessimism import RewardRange
from leadline.dynamics.trained import Dynamics
from leadline.engine.options import Compile
from leadline.engine.runtime import choose_runtime
from leadline.engine.transitions import Transitions
from leadline.errors import InputError
from leadline.planners.lookahead import Planner
from leadline.policies.method import Method
from leadline.policies.policy import Policy

PROBE_ROWS = 2000


class PlanningPolicy(Policy):
    actor: Planner

    def __init__(self, policy: Policy, method: Method, dynamics: Dynamics) -> None:
        """`method` has this member's own settings."""
        vars(self).update(vars(policy))
        self.method, self.dynamics = method, dynamics

    def on(self, device: str, compile: Compile = "on") -> Self:
        """The same policy, planning on this device."""
        moved = self._copy()
        moved.actor.runtime = choose_runtime(device, "auto", compile, 0)
        moved.actor.to(device)
        return moved

    def with_reward(self, reward: str | Reward) -> Self:
        """The same planner with a new goal, given as to `Dataset.relabel`. It then looks only `horizon` steps ahead."""
        function = reward_formula(reward, self.schema) if isinstance(reward, str) else reward
        scaling, now = self.scaling, len(self.schema.observations)

        def rewards_of(observations: Array, actions: Array, following: Array, old: Array) -> Array:
            new = columns.numeric("the new reward", function(observations[:, :now], actions, following[:, :now], old))
            if len(new) != len(observations):
                raise InputError(f"The new reward has {len(new)} values for {len(observations)} rows.")
            return columns.vector("the new reward", new)

        def on_steps(steps: Transitions) -> Tensor:
            scales = scaling.observations, scaling.actions, scaling.observations, scaling.rewards
            scaled = steps.observations, steps.actions, steps.next_observations, steps.rewards
            arrays = (scale.invert(x.flatten(0, 2).cpu().numpy()) for scale, x in zip(scales, scaled, strict=True))
            return torch.tensor(rewards_of(*arrays)).to(steps.rewards).view_as(steps.rewards)

        # Pessimism is stated in typical rewards, so it is set anew, from rows that are spread as the logged ones were.
        inputs = self.dynamics.inputs
        rows = inputs.invert(np.random.default_rng(0).standard_normal((PROBE_ROWS, len(inputs.shift))))
        states, actions = np.hsplit(rows, [len(self.schema.features)])
        states = states.clip(self.support.low.numpy(), self.support.high.numpy())
        actions = actions.clip(self.schema.low, self.schema.high)
        typical = rewards_of(states, actions, *self.dynamics.predict(states, actions)[:2])
        rewards = RewardRange.of(typical, np.zeros(PROBE_ROWS, bool), self.dynamics.episodes_end)

        changed = self._copy()
        changed.actor.reward = on_steps
        changed.actor.pessimism = self.method.step_map(self.dynamics, rewards).to(self.actor.runtime.device)
        return changed

    def with_goal(self, frames: Row) -> Self:
        """The same planner, making for what this frame shows. With several cameras, give a frame for each by name."""
        *goal, strangeness = self.sight().latents(frames).T
        if np.ndim(strangeness):
            raise InputError("A goal is one frame for each camera, not several.")
        if strangeness:
            say("Warning: The goal looks unlike any logged frame, so the planner may take it for something else.")

        def nearness(observations: Array, actions: Array, following: Array, rewards: Array) -> Array:
            return np.asarray(-np.linalg.norm(following[:, self.schema.latent_columns[0]] - goal, axis=1))

        return self.with_reward(nearness)

    def _copy(self) -> Self:
        other = copy.copy(self)
        other.actor = copy.deepcopy(self.actor)
        return other
