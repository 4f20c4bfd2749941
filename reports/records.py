"""Read a run back for a report: its summary, its curves and its figures."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from leadline.data.schema import Array
from leadline.engine.record import PolicyRecord, Record
from leadline.engine.run_folder import RunFolder
from leadline.evaluation.labels import label_of


@dataclass(frozen=True)
class RunView:
    name: str
    folder: RunFolder
    pending: dict[str, Any] | None = None
    """The summary of a run that is writing its own report, as its last act."""

    @cached_property
    def record(self) -> Record:
        return self.folder.record

    @property
    def title(self) -> str:
        """What it is to the run that it is part of."""
        titles = {"dynamics": "The model that the policies were trained in", "judge": "The judge"}
        return titles.get(self.folder.path.name, self.record.method)

    def label(self, setting: str) -> str:
        """For a curve or a row about one of its settings, which starts with the method's name."""
        if self.record.within or self.name == self.record.method:
            return self.folder.path.name if self.record.method == "dynamics" else setting
        return f"{self.name}: {setting}"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Empty while the run is unfinished."""
        return self.folder.read("summary.json") if self.folder.finished else self.pending or {}

    @cached_property
    def events(self) -> dict[str, EventAccumulator]:
        """By member. Only the latest of each figure is kept."""
        folders = sorted(path for path in (self.folder.path / "events").glob("*") if path.is_dir())
        return {path.name: _read(path) for path in folders}

    def curves(self, tag: str) -> dict[str, list[Array]]:
        """For each setting, each seed's steps and values, shaped (2, point)."""
        method, curves = self.record.method, dict[str, list[Array]]()
        members = self.record.members if isinstance(self.record, PolicyRecord) else []
        swept = {member.name: member.settings for member in members}
        for name, events in self.events.items():
            if tag in events.Tags()["scalars"]:
                points = np.array([(event.step, event.value) for event in events.Scalars(tag)]).T
                curves.setdefault(label_of({"method": method, "swept": swept.get(name, {})}), []).append(points)
        return curves

    def figures(self) -> dict[str, tuple[str, bytes]]:
        """By tag: whose it is, and the PNG. Where several members have one, the latest."""
        found = [
            (image.step, tag, name, image.encoded_image_string)
            for name, events in self.events.items()
            for tag in events.Tags()["images"]
            for image in events.Images(tag)
        ]
        return dict(sorted({tag: (name, png) for _, tag, name, png in sorted(found)}.items()))


def _read(path: Path) -> EventAccumulator:
    return EventAccumulator(str(path), {"scalars": 0, "images": 1, "histograms": 1, "compressedHistograms": 1}).Reload()
