"""Write a made-up log of a room's heater, untidy in the ways that real logs are: make_heater_log.py heater.csv"""

import csv
import sys
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
room, radiator, power, time = 17.0, 17.0, 50.0, datetime(2026, 1, 13)

with Path(sys.argv[1]).open("x", newline="", encoding="utf-8") as file:
    log = csv.writer(file, delimiter=";")
    log.writerows([["Room 4, winter"], ["Time", "Room (°C)", "Outside (°C)", "Set point (°C)", "Heater (%)"]])
    for step in range(6000):
        outside = 4 - 4 * np.cos(2 * np.pi * step / 96) + 3 * np.sin(step / 300)
        wanted = 21.0 if 7 <= time.hour < 22 else 18.0
        if rng.random() < 0.3:  # Whoever sets the heater is slow to react, and then overdoes it.
            power = np.clip(50 + 25 * (wanted - room) + rng.normal(0, 25), 0, 100)
        cells = [f"{value:.2f}".replace(".", ",") for value in (room, outside, wanted, power)]
        if rng.random() < 0.002:  # The sensor drops out.
            cells[0] = ""
        if not 3000 <= step < 3040:  # The logger is off.
            log.writerow([f"{time:%d.%m.%Y %H:%M}", *cells])
        room += 0.08 * (radiator - room) + 0.04 * (outside - room) + rng.normal(0, 0.02)
        radiator += 0.4 * (room + 0.15 * power - radiator)
        time += timedelta(minutes=15)
