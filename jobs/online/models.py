"""The model of an online run, which is trained further after each round of steps."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from leadline.data.dataset import Dataset
from leadline.dynamics import kinds
from leadline.dynamics.fitting import Fitting
from leadline.dynamics.trained import FILE, Dynamics
from leadline.dynamics.uncertainty import MEASURES, Measure
from leadline.engine.noise import derive_seed
from leadline.engine.record import DynamicsRecord
from leadline.engine.run_folder import RunFolder
from leadline.jobs.execute import fitted
from leadline.parts import Using

MODELS = "models"


@dataclass
class Models:
    """Each is kept in a folder named after the steps played, for as long as a checkpoint may need it."""

    run: Path
    record: DynamicsRecord
    """Its settings are those that a round changes. A first model is trained in full."""
    measure: str | Measure
    using: Using
    latest: Dynamics | None
    """The one to go on from."""
    resuming: bool = False

    def __call__(self, data: Dataset, played: int) -> Dynamics:
        folder = self.run / MODELS / str(played)
        if not (self.resuming and (folder / FILE).is_file()):
            model = self.latest if self.latest and not played else self._trained(data, played)
            if self.measure not in MEASURES:
                model.calibrate(data, measures=[self.measure])
            folder.mkdir(parents=True, exist_ok=True)
            model.save(folder)
        self.latest, self.resuming = kinds.load(folder, self.using), False
        return self.latest

    def _trained(self, data: Dataset, played: int) -> Dynamics:
        record, kind = self.record, kinds.stored_kind(self.record.model, self.using)
        usual = kind.Config().changed(dict.fromkeys(record.settings.keys() & {"figures"}, False))
        config, _ = kind.plan(self.latest.continued(usual, record.settings) if self.latest else usual, data)
        seed = derive_seed(record.seed, "model", played)
        with TemporaryDirectory() as scratch:
            job = Fitting(
                data, config, seed, record.runtime.on(None), RunFolder(Path(scratch)), lambda _: (), self.latest
            )
            return fitted(kind, job)[0]

    def forget_before(self, played: int) -> None:
        for folder in (self.run / MODELS).glob("*"):
            if int(folder.name) < played:
                shutil.rmtree(folder)
