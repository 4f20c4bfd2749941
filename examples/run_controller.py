"""Run an exported controller on the simulated kettle, with only ONNX Runtime: python run_controller.py FILE.onnx"""

import sys

import numpy as np
import onnxruntime
from make_kettle_logs import Kettle

session = onnxruntime.InferenceSession(sys.argv[1])
state = np.zeros((1, session.get_inputs()[2].shape[1]))


def control(reading: list[float], valve: float) -> tuple[float, bool]:
    """From the current readings and the valve's position, to its next position and whether to hand back."""
    global state
    given = {"observations": np.float32([reading]), "applied": np.float32([[valve]]), "state": state}
    action, hand_back, state = session.run(None, given)
    return float(action[0, 0]), bool(hand_back[0])


kettle, valve, errors = Kettle(seed=99), 45.0, []
for minute in range(3000):
    reading = kettle.read()
    proposed, hand_back = control(reading, valve)
    if hand_back:
        sys.exit(f"Minute {minute}: {reading} is outside the logs. The old controller should take over.")
    if minute >= 30:  # Until then it only watches, so that it takes over without a bump.
        valve = proposed
    kettle.step(valve)
    errors.append(abs(reading[0] - reading[2]))
print(f"Mean error: {np.mean(errors):.2f} degrees.")
