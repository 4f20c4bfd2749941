"""Write two weeks of a simulated historian's daily files: python make_kettle_logs.py FOLDER [FIRST_DAY]

A steam valve heats a kettle that product flows through. Steam takes three minutes to arrive, the inlet temperature
drifts and is not measured, and a cautious PI controller follows a set point that operators change every few hours.
"""

import csv
import sys
from collections import deque
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np


class Kettle:
    """One step is a minute."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.temperature, self.set_point, self.flow, self.inlet = 65.0, 65.0, 20.0, 15.0
        self.pipe, self.steam = deque([45.0] * 3), 45.0

    def read(self) -> list[float]:
        """The temperature, the flow and the set point, as the instruments show them."""
        noise = self.rng.normal(0, [0.08, 0.1])
        return [round(self.temperature + noise[0], 2), round(self.flow + noise[1], 2), self.set_point]

    def step(self, valve: float) -> None:
        self.pipe.append(valve)
        self.steam += (self.pipe.popleft() - self.steam) / 4
        self.temperature += (1.1 * self.steam - self.flow / 20 * (self.temperature - self.inlet)) / 18
        self.inlet += (15 - self.inlet) / 400 + self.rng.normal(0, 0.1)
        if self.rng.random() < 1 / 150:
            self.flow = self.rng.uniform(17, 23)
        if self.rng.random() < 1 / 200:
            self.set_point = float(self.rng.choice([55, 62, 68, 75]))


def main(folder: Path, first_day: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kettle, valve, last_error = Kettle(first_day), 45.0, 0.0
    for day in range(first_day, first_day + 14):
        midnight = datetime(2026, 1, 1) + timedelta(days=day)
        with (folder / f"{midnight:%Y-%m-%d}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["Time", "Temperature", "Flow", "Set point", "Valve"])
            for minute in range(1440):
                temperature, _, set_point = reading = kettle.read()
                error = set_point - temperature
                valve, last_error = float(np.clip(valve + 0.9 * (error - last_error + error / 16), 0, 100)), error
                writer.writerow([midnight + timedelta(minutes=minute), *reading, round(valve, 2)])
                kettle.step(valve)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
