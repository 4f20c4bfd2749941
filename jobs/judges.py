"""The model that policies are trained in when nobody chose one, and the second one that judges them."""

from pathlib import Path
from tempfile import TemporaryDirectory

from leadline.data.dataset import Dataset
from leadline.dynamics.kinds import default_kind
from leadline.dynamics.trained import Dynamics
from leadline.engine.noise import derive_seed
from leadline.engine.options import Compile
from leadline.engine.record import DynamicsRecord
from leadline.engine.run_folder import RunFolder
from leadline.jobs.execute import finish
from leadline.jobs.loading import load_dynamics
from leadline.jobs.prepare import dynamics_record

# Where a kind of model has these settings, a judge is smaller, and believes all of its members.
JUDGE = {"members": 5, "elites": 5, "figures": False}


def model_record(
    data: Dataset,
    judge: bool,
    seed: int,
    device: str | None,
    steps: int | None = None,
    compile: Compile = "auto",
    earlier: Dynamics | None = None,
    alike: int = 1,
) -> DynamicsRecord:
    """A judge's seed is unlike any that a user would give, so it has other weights and another holdout."""
    kind = type(earlier) if earlier else default_kind(data)
    config = earlier.continued(kind.Config(), {}) if earlier else kind.Config()
    settings = {name: value for name, value in JUDGE.items() if judge and name in config.hints()}
    config = config.changed(settings | ({"steps": steps} if steps else {}))
    seed = derive_seed(seed, "judge") % 2**31 if judge else seed
    return dynamics_record(kind, config, data, seed, device, compile=compile, alike=alike)


def fresh_judge(data: Dataset, seed: int, device: str | None) -> Dynamics:
    return _trained(model_record(data, True, seed, device), data)


def fresh_model(data: Dataset, seed: int, device: str | None) -> Dynamics:
    return _trained(model_record(data, False, seed, device), data)


def _trained(record: DynamicsRecord, data: Dataset) -> Dynamics:
    with TemporaryDirectory() as scratch:
        finish(RunFolder(Path(scratch)), record, data)
        return load_dynamics(scratch)
