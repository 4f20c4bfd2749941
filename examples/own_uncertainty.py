"""An uncertainty measure of your own, driving both MOPO's penalty and MOReL's halting.

Leadline calibrates it on held-out rows, so its scale does not matter. On the command line, from this folder:

    leadline train mopo DATA --out RUN --uncertainty own_uncertainty:widest_range
"""

from tempfile import TemporaryDirectory

import leadline


def widest_range(prediction):
    """The range of the members' means, for the outcome on which they differ most.

    `mean` and `std` are shaped (population, ensemble, batch, outcome), and the result (population, batch).
    """
    return (prediction.mean.amax(1) - prediction.mean.amin(1)).amax(-1)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        data = leadline.collect("InvertedPendulum-v5", f"{folder}/play.npz", rows=5000)
        model = leadline.train_dynamics(data, f"{folder}/model", steps=500, width=32, depth=2, figures=False)
        short = {"steps": 200, "width": 32, "env": "InvertedPendulum-v5", "uncertainty": widest_range}
        leadline.train("mopo", data, f"{folder}/mopo", model, sweep={"penalty": [0.5, 2]}, **short)
        run = leadline.train("morel", data, f"{folder}/morel", model, seeds=2, **short)

        forecast = leadline.load_dynamics(run).predict([[0, 0, 0, 0], [3, 0, 9, 0]], [0, 0], widest_range)
        print("Uncertainty near the data and far from it:", forecast.uncertainty)
