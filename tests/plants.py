"""A family of plants under feedback, each with a true simulator. Needs only NumPy.

A row is each measurement, the measured load, each set point, and then the actions. Every plant is drawn from a seed:
its lags, gain, dead time, noise, dither, units and the tuning of the controller that logs it.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

KINDS = ("self-regulating", "integrating", "nonlinear", "coupled", "on-off", "unstable", "valve-and-pump")


@dataclass
class Plant:
    """States are near 0 to 1 inside, and are logged as `zero + span * state`. Valves run from 0 to 100."""

    kind: str
    dead_time: int
    lag: float
    gain: float = 1.0
    noise: float = 0.002
    drift: float = 0.02
    dither: float = 0.0
    caution: float = 4.0
    steady: bool = False
    """The set point never moves."""
    zero: float = 20.0
    span: float = 50.0

    @classmethod
    def drawn(cls, kind, seed, identifiable=True):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        longest = {"self-regulating": 45, "unstable": 2, "on-off": 6}.get(kind, 10)
        dead_time = int(rng.integers(longest + 1))
        return cls(
            kind,
            dead_time,
            lag=float(rng.uniform(10, 30) + dead_time / 2),
            gain=float(rng.uniform(0.9, 1.3)),
            noise=float(rng.choice([0.0005, 0.002, 0.005])),
            drift=float(rng.uniform(0.01, 0.03)),
            dither=float(rng.choice([0, 0.3, 1])) * identifiable,
            caution=float(rng.uniform(3, 6)),
            steady=not identifiable,
            zero=float(rng.choice([0, 20, 300])),
            span=float(rng.choice([10, 50, 200])),
        )

    @property
    def loops(self):
        return 2 if self.kind == "coupled" else 1

    @property
    def options(self):
        """How Leadline is to read its log."""
        loops = range(1, self.loops + 1)
        actions = {"coupled": ["valve1", "valve2"], "on-off": ["heater"], "valve-and-pump": ["valve1", "pump"]}
        return {
            "observations": [f"pv{loop}" for loop in loops],
            "context": ["load", *(f"sp{loop}" for loop in loops)],
            "actions": actions.get(self.kind, ["valve1"]),
            "reward": "".join(f"-abs(pv{loop} - sp{loop})" for loop in loops),
        }

    def rewards(self, rows):
        return -np.abs(rows[..., : self.loops] - rows[..., self.loops + 1 : 2 * self.loops + 1]).sum(-1)

    def _rate(self, x, push, load, upset):
        """`push` is the actions as they arrive, from 0 to 1."""
        if self.kind == "integrating":
            return self.gain * (push - 0.5) - 0.3 * load + upset
        if self.kind == "unstable":
            return 0.4 * (x - 0.5) + self.gain * (push - 0.5) - 0.3 * load + upset
        if self.kind == "nonlinear":  # An equal-percentage valve fills a tank that narrows downwards and drains.
            level = x.clip(0.02, None)
            return (1.3 * self.gain * 8 ** (push - 1) - (0.8 + load) * np.sqrt(level) + upset) / (0.3 + level)
        if self.kind == "coupled":
            push = 0.75 * push + 0.25 * push[:, ::-1]
        if self.kind == "valve-and-pump":
            push = 0.6 * push[:, :1] + 0.4 * push[:, 1:]
        return self.gain * push - (1 + load) * x + upset

    def _stepping(self, rng, steps, low, high, hold):
        changes = np.cumsum(rng.integers(hold // 2, 3 * hold // 2, steps // (hold // 2) + 1))
        return rng.uniform(low, high, len(changes) + 1)[np.searchsorted(changes, np.arange(steps))]

    def _disturbances(self, steps, seed):
        """The set points, the load, and the shocks to sensors and upsets, each shaped (step, column)."""
        rng, hold = np.random.default_rng(seed), int(8 * self.lag + 4 * self.dead_time)
        reach = 0 if self.steady else 0.2
        goals = np.stack([self._stepping(rng, steps, 0.5 - reach, 0.5 + reach, hold) for _ in range(self.loops)], 1)
        loads = self._stepping(rng, steps, -0.15, 0.15, hold)[:, None]
        return goals, loads, rng.normal(size=(steps, 2 * self.loops + 1))

    def simulate(self, controller, steps, seed):
        """Rows shaped (step, column). Given a list of seeds, it runs that many side by side: (step, run, column)."""
        lanes, count, actions = np.ndim(seed), np.size(seed), len(self.options["actions"])
        drawn = {each: self._disturbances(steps, each) for each in set(np.ravel(seed))}
        goals, loads, shocks = (np.stack(parts, 1) for parts in zip(*map(drawn.get, np.ravel(seed)), strict=True))
        x, upset, arrived = np.full((count, self.loops), 0.5), np.zeros(self.loops), np.full((count, actions), 0.5)
        full = np.array([100 if name.startswith("valve") else 1 for name in self.options["actions"]])
        pipe, rows = deque([arrived] * self.dead_time), np.empty((steps, count, 2 * self.loops + 1 + actions))
        controller.reset()
        for row, goal, load, shock in zip(rows, goals, loads, shocks, strict=True):
            row[:, : self.loops] = self.zero + self.span * (x + self.noise * shock[:, : self.loops])
            row[:, self.loops] = 10 + 10 * load[:, 0] + 0.02 * shock[:, -1]
            row[:, self.loops + 1 : -actions] = self.zero + self.span * goal
            seen = row[:, :-actions] if lanes else row[0, :-actions]
            row[:, -actions:] = np.clip(controller.act(seen.copy()), 0, full)
            pipe.append(row[:, -actions:] / full)
            arrived = arrived + (pipe.popleft() - arrived) / 2
            x = (x + self._rate(x, arrived, load, upset) / self.lag).clip(-2, 3)
            upset = 0.995 * upset + 0.1 * self.drift * shock[:, self.loops : -1]
        return rows if lanes else rows[:, 0]

    def controller(self, faster=1.0, resets=1.0, feedforward=0.0, dither=0.0):
        """The controller in place, or one with its gain and its rate of resets multiplied."""
        if self.kind == "on-off":
            return Thermostat(0.02 * self.caution * self.span / faster)
        closed = self.caution * (self.dead_time + 2) + self.lag / 2
        gain = self.lag / (self.gain * closed) + (0.8 if self.kind == "unstable" else 0)
        reset_time = 4 * closed if self.kind in ("integrating", "unstable") else self.lag
        tuning = faster * 100 * gain / self.span, reset_time / resets, feedforward, dither
        return PI(*tuning, pumps=self.kind == "valve-and-pump")

    def write_log(self, path, steps=20_000, seed=0):
        rows = self.simulate(self.controller(dither=self.dither), steps, seed)
        header = ",".join(name for key in ("observations", "context", "actions") for name in self.options[key])
        np.savetxt(path, rows, "%.3f", ",", header=header, comments="")
        return rows


class PI:
    """Velocity form, for every loop. It can also start and stop a pump as the valve runs out."""

    def __init__(self, gain, reset_time, feedforward=0.0, dither=0.0, pumps=False, derivative_time=0.0):
        self.gain, self.reset_time, self.derivative_time = gain, reset_time, derivative_time
        self.feedforward, self.dither, self.pumps = feedforward, dither, pumps

    def reset(self):
        self.output, self.last, self.slope, self.pump, self.rng = 50.0, None, 0.0, 0.0, np.random.default_rng(1)

    def act(self, row):
        row = np.asarray(row)
        loops, last = row.shape[-1] // 2, row if self.last is None else self.last
        change, error = row - last, row[..., loops + 1 :] - row[..., :loops]
        slope = change[..., :loops]
        move = change[..., loops + 1 :] - slope + error / self.reset_time - self.derivative_time * (slope - self.slope)
        self.output = np.clip(self.output + self.gain * move + self.feedforward * change[..., loops, None], 0, 100)
        self.last, self.slope = row, slope
        valves = np.clip(self.output + self.rng.normal(0, self.dither, loops), 0, 100) if self.dither else self.output
        if not self.pumps:
            return valves
        self.pump = np.where(self.output > 90, 1.0, np.where(self.output < 10, 0.0, self.pump))
        return np.concatenate([valves, self.pump], -1)


class Thermostat:
    def __init__(self, band):
        self.band = band

    def reset(self):
        self.on = 0.0

    def act(self, row):
        error = np.asarray(row)[..., 2:] - np.asarray(row)[..., :1]
        self.on = np.where(np.abs(error) > self.band, error > 0, self.on).astype(float)
        return self.on
