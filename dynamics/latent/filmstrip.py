"""Imagined frames under the real ones, with the uncertainty of each step."""

import numpy as np
import torch

from leadline.data.episodes import evenly
from leadline.data.schema import Array
from leadline.dynamics.diagnostics import Diagnosis
from leadline.dynamics.world import World
from leadline.plots import BLUE, ORANGE, sheet

STRIPS, MOST_FRAMES, MOST_STEPS = 2, 10, 18


def filmstrip(diagnosis: Diagnosis) -> Array:
    """Held-out stretches, each replayed in the model from its first row with the logged actions."""
    data, stretches = diagnosis.data, diagnosis.stretches[:, :MOST_STEPS]
    assert data.footage is not None and data.schema.cameras is not None
    rows = stretches[np.linspace(0, len(stretches) - 1, STRIPS + 2).astype(int)[1:-1]]
    world, seen, doubts = World(diagnosis.dynamics, data), [data.observations[rows[:, 0]]], list[Array]()
    states = world.start(rows[:, 0], None)
    for column in rows.T:
        step = world.step(states, data.actions[column], None)
        states, seen, doubts = step.states, [*seen, step.next_observations], [*doubts, step.uncertainty]

    shown = evenly(np.arange(len(seen)), MOST_FRAMES)
    latents = np.stack(seen, 1)[:, shown, data.schema.latent_columns[0]]
    numbers = np.concatenate([data.footage.now[rows[:, :1]], data.footage.following[rows]], 1)[:, shown]
    height = 0.9 + 2 * len(data.schema.cameras.names)
    with sheet("Does it imagine what really happens?", STRIPS, 1, height) as drawn:
        for strip, panel in enumerate(drawn.panels):
            real, imagined = data.footage.reel[numbers[strip]], data.encoder.draw(torch.tensor(latents[strip]).float())
            frames = np.stack([real, imagined.numpy()], 2)
            framed = np.pad(frames, [(0, 0)] * 3 + [(1, 1), (1, 1), (0, 0)], constant_values=128)
            picture = np.hstack(list(framed.reshape(len(shown), -1, *framed.shape[-2:])))
            lines = 2 * frames.shape[1]
            panel.imshow(picture, extent=(-0.5, len(shown) - 0.5, lines - 0.5, -0.5))
            panel.set_yticks(range(lines), ["real", "imagined"] * frames.shape[1])
            labels = [
                f"step {step}\n{doubts[step - 1][strip]:.1f}" if step else "start\nuncertainty:" for step in shown
            ]
            panel.set_xticks(range(len(shown)), labels)
            for step, label in zip(shown[1:], panel.get_xticklabels()[1:], strict=True):
                label.set_color(ORANGE if doubts[step - 1][strip] > world.threshold else BLUE)
    return drawn.picture
