"""`leadline demo`."""

from contextlib import redirect_stdout
from io import StringIO
from itertools import count
from pathlib import Path
from shlex import quote
from typing import Any

from leadline.console import figure, say, show
from leadline.engine.run_folder import RunFolder
from leadline.engine.runtime import choose_device
from leadline.jobs.results import Run
from leadline.reports.terminal import show_policies
from leadline.scripts.collect import collect
from leadline.scripts.dynamics import train_dynamics
from leadline.scripts.train import train

ENV, ROWS = "InvertedPendulum-v5", 20_000
# Small networks and short runs, which are enough for this task.
ENSEMBLE: dict[str, Any] = {"width": 64, "depth": 3, "members": 5, "elites": 4, "steps": 2000}
POLICY: dict[str, Any] = {"batch_size": 128, "steps": 6000}


def demo(out: str | Path | None = None, seed: int = 0, device: str | None = None) -> dict[str, Run]:
    """Learn to balance a pole from random play alone: MOPO and MOReL beside cloning.

    Args:
        out: A new folder for the dataset and the runs. By default runs/demo, numbered if that is taken.
        seed: Decides the data and the training.
        device: cpu, cuda or cuda:N. By default, CUDA if there is one.
    """
    numbered = (Path("runs/demo" + f"-{number}" * (number > 1)) for number in count(1))
    folder = Path(out or next(path for path in numbered if not path.exists()))
    RunFolder(folder).check_free()
    shared: dict[str, Any] = {"seed": seed, "device": choose_device(device)}
    path, model = folder / "random-play.hdf5", folder / "dynamics"

    say(f"Collecting random play in {ENV}, where 1000 is a perfect episode.")
    with redirect_stdout(StringIO()):  # One table at the end stands for each command's own.
        data = collect(ENV, path, rows=ROWS, seed=seed)
        train_dynamics(path, model, **shared, **ENSEMBLE)
        shared |= {"env": ENV, "seeds": 2, **POLICY}
        runs = {"mopo": train("mopo", path, folder / "mopo", model, **shared)}
        runs["morel"] = train("morel", path, folder / "morel", model, **shared)
        shared["steps"] = 1500
        runs["bc"] = train("bc", path, folder / "bc", **shared)
    members = [member for run in runs.values() for member in run.members]
    show_policies(members, [["the data", "", figure(float(data.returns.mean())), "-"]])
    show(f"To see the curves and the uncertainty: tensorboard --logdir {quote(str(folder))}")
    return runs
