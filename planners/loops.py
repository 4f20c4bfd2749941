"""A plant's control loops, and the classical law for each: a PID with feedforward, or a switch with hysteresis."""

from dataclasses import dataclass

import numpy as np
import scipy
import torch

from leadline.data.schema import Array, Schema
from leadline.dynamics.plant.log import Log
from leadline.dynamics.plant.structure import named_in_reward
from leadline.planners.tuning import Trials

# A switch looks at the slope over this many rows.
SLOPE_ROWS = 4
MOST_LOADS = 3


@dataclass(frozen=True)
class Tuning:
    """One loop in the user's units, with times in rows. The error is e = set point - measurement.

    A PID moves its action by gain (change of e + e / reset - derivative x second difference of the measurement), plus
    each `feedforward` times that column's change.

    A switch goes up a level when gain (e - derivative x slope) + offset, plus each `feedforward` times that column,
    rises above 1, and down a level when that falls below -1.
    """

    action: str
    measurement: str
    set_point: str | float
    gain: float
    reset: float | None
    """None for a switch."""
    derivative: float
    offset: float
    feedforward: dict[str, float]


def law_of(tunings: list[Tuning], schema: Schema) -> Array:
    """Weights on the features and a 1, shaped (feature, action)."""
    units = dict(zip([*schema.features, None], np.eye(len(schema.features) + 1), strict=True))

    def value(column: str | float, back: int = 0) -> Array:
        if not isinstance(column, str):
            return np.asarray(column * units[None])
        back += column in schema.actions
        return np.asarray(units[f"{column}[-{back}]" if back else column])

    laws = []
    for position, loop in enumerate(tunings):
        now, before, earlier = (value(loop.measurement, back) for back in range(3))
        error = value(loop.set_point) - now
        if loop.reset is not None:
            change = error - (value(loop.set_point, 1) - before)
            move = loop.gain * (change + error / loop.reset - loop.derivative * (now - 2 * before + earlier))
            move = move + sum(gain * (value(name) - value(name, 1)) for name, gain in loop.feedforward.items())
        else:
            rows = min(SLOPE_ROWS, schema.history)
            urge = loop.gain * (error - loop.derivative * (now - value(loop.measurement, rows)) / rows)
            urge = urge + loop.offset * units[None] + sum(gain * value(name) for name, gain in loop.feedforward.items())
            move = urge * np.diff(sorted(schema.levels[position])).min() / 2
        laws.append(value(loop.action) + move)
    return np.stack(laws, 1)


class Loops:
    """Pairs each action with the measurement that it moves most, and maps standard normals to plausible tunings."""

    def __init__(self, trials: Trials) -> None:
        self.schema, self.log = trials.setup.schema, (log := Log(trials.setup.data))
        self.goals = {output: goal for goal, output in log.set_points.items()}
        controlled = list(self.goals) or named_in_reward(log, log.outputs) or log.outputs
        responses = _responses(trials)[:, controlled]
        pairs = np.abs(responses).argmax(1)
        actions, outputs = scipy.optimize.linear_sum_assignment(np.abs(responses), maximize=True)
        pairs[actions] = outputs
        self.outputs = [controlled[output] for output in pairs]
        self.signs = np.where(responses[np.arange(len(pairs)), pairs] < 0, -1, 1)
        others = {*self.goals.values(), *named_in_reward(log, log.context)}
        self.loads = [c for c in log.context if log.moving[c] > 0 and c not in others][:MOST_LOADS]
        self.each = 4 + len(self.loads) + len(self.schema.actions) * any(self.schema.levels)
        self.size = self.each * len(self.outputs)

    def tunings(self, parameters: Array) -> list[Tuning]:
        return [self._tuning(action, own) for action, own in enumerate(parameters.reshape(-1, self.each).tolist())]

    def _tuning(self, action: int, parameters: list[float]) -> Tuning:
        schema, log, output = self.schema, self.log, self.outputs[action]
        names, (means, spreads) = [*schema.observations, *schema.actions], (log.scale.shift, log.scale.scale)
        gain, reset, derivative, level, *feeds = parameters
        set_point = (
            names[self.goals[output]] if output in self.goals else float(means[output] + level * spreads[output])
        )
        loop, size = (names[log.actions[action]], names[output], set_point), self.signs[action] * log.scale.gain[output]
        if not schema.stepped[action]:
            reach = max(spreads[log.actions[action]], (schema.high[action] - schema.low[action]) / 20)
            feedforward = {
                names[c]: 0.3 * feed * reach / spreads[c] for c, feed in zip(self.loads, feeds, strict=False)
            }
            times = (10 + 2 * schema.history) * np.exp(reset), max(0, 1.5 * derivative)
            return Tuning(*loop, size * reach * np.exp(gain), max(1, times[0]), times[1], 0, feedforward)
        # A switch also watches the loads, and how far the other actions have had to go.
        watched = [*self.loads, *(other for other in log.actions if other != log.actions[action])]
        weights = {c: 0.5 * feed * log.scale.gain[c] for c, feed in zip(watched, feeds, strict=False)}
        offset = 0.3 * reset - sum(weight * means[c] for c, weight in weights.items())
        lookahead = max(0, (1 + 0.5 * derivative) * schema.history / 2)
        return Tuning(
            *loop, 3 * size * np.exp(gain), None, lookahead, offset, {names[c]: w for c, w in weights.items()}
        )


@torch.no_grad()
def _responses(trials: Trials) -> Array:
    """How each scaled observation has moved some time after a small step in each action: (action, observation)."""
    setup = trials.setup
    model, count, rows = setup.model, len(setup.schema.actions), setup.schema.previous_actions
    states = trials.starts(1, None).expand(count + 1, -1, -1)
    held = setup.scaling.observations[rows].invert(model.observe(states)[..., rows].numpy())
    actions = 0.8 * torch.from_numpy(setup.scaling.actions.apply(held)) + 0.2 * torch.eye(count + 1, count)[:, None]
    for _ in range(setup.schema.history + 8):
        states = model.step(states, actions, None)[1]
    seen = model.observe(states)[..., : model.current]
    return np.asarray((seen[:-1] - seen[-1]).median(1).values)
