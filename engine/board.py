"""TensorBoard, with one event folder per member so that members overlay on every chart."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from leadline.data.schema import Array

# Takes a member's name, the number of updates so far, and figures by their TensorBoard tags.
Callback = Callable[[str, int, dict[str, float]], object]


class Board:
    """Writes from `first_step` on, hiding whatever an interrupted run logged beyond its checkpoint."""

    def __init__(self, folder: Path, names: Sequence[str], first_step: int) -> None:
        if first_step > 1:  # Event files are read in order of their names, which hold the time to the second.
            time.sleep(1)
        self.writers = [SummaryWriter(str(folder / name), purge_step=first_step, flush_secs=10) for name in names]
        self.names, self.laid_out = names, False
        self.callbacks: list[Callback] = []

    def scalars(self, values: Mapping[str, Tensor], step: int, members: Sequence[int]) -> None:
        """Each value is one number per member of the population."""
        numbers = {tag: per_member.tolist() for tag, per_member in values.items()}
        for member in members:
            figures = {tag: each[member] for tag, each in numbers.items()}
            for tag, figure in figures.items():
                self.writers[member].add_scalar(tag, figure, step)
            for callback in self.callbacks:
                callback(self.names[member], step, dict(figures))

    def histograms(self, values: Mapping[str, Tensor], step: int, members: Sequence[int]) -> None:
        for tag, per_member in values.items():
            for member in members:
                sample = per_member[member].cpu()
                if len(drawable := sample[torch.abs(sample) < 1e18]):
                    self.writers[member].add_histogram(tag, drawable.double(), step, bins="sqrt")

    def images(self, pictures: Mapping[str, Array], step: int, member: int = 0) -> None:
        """Each picture is shaped (height, width, colour)."""
        for tag, picture in pictures.items():
            self.writers[member].add_image(tag, picture, step, dataformats="HWC")

    def overlay(self, category: str, charts: Mapping[str, Sequence[str]]) -> None:
        """Draw each group of tag patterns on one Custom Scalars chart. TensorBoard takes one layout per run."""
        if self.laid_out:
            return
        self.laid_out = True
        layout = {title: ["Multiline", list(tags)] for title, tags in charts.items()}
        self.writers[0].add_custom_scalars({category: layout})

    def flush(self) -> None:
        for writer in self.writers:
            writer.flush()

    def close(self) -> None:
        for writer in self.writers:
            writer.close()
