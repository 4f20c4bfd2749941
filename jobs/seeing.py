"""Give a dataset with cameras its encoder: the run's own, an earlier run's or a new one. The rest sees vectors."""

from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from leadline.console import say
from leadline.data.dataset import Dataset
from leadline.data.latents import laid_out
from leadline.data.reading import ENCODING
from leadline.data.schema import Cameras
from leadline.dynamics.latent.encoder import FILE, Encoder
from leadline.dynamics.latent.model import LEAST_EXPLAINED
from leadline.dynamics.latent.sight import encoded
from leadline.dynamics.latent.training import accustom, train_encoder
from leadline.engine.board import Board
from leadline.engine.record import AutoRecord, DynamicsRecord, PolicyRecord
from leadline.engine.run_folder import RunFolder
from leadline.errors import InputError

MOST_STRANGE_SHARE = 0.1


def encoder_of(run: str | PathLike[str]) -> Encoder | None:
    return Encoder.load(Path(run)) if (Path(run) / FILE).is_file() else None


def seen_by(data: Dataset, encoder: Encoder | None) -> Dataset:
    """The data as a trained encoder sees it. Where there are no cameras, that is as it is."""
    own, theirs = data.schema.cameras, encoder.about.cameras if encoder else None
    if own is None and theirs is None:
        return data
    if encoder is None:
        raise InputError("The data has cameras, which only a run that was trained on them can see through.")
    if own is None or theirs is None or own.names != theirs.names:
        run, given = (list(each.names) if each else "none" for each in (theirs, own))
        raise InputError(f"The run's cameras are {run}, but the data's are {given}. Name the same with --images.")
    for name in ENCODING:
        if getattr(own, name) not in (getattr(theirs, name), getattr(Cameras, name)):
            raise InputError(f"The earlier run's encoder is kept as it is, so leave out --{name.replace('_', '-')}.")
    if data.encoder is not None and not encoder.same_as(data.encoder):
        raise InputError("These runs have different encoders, so the latents of one mean nothing to the other.")
    return data if data.encoder else encoded(laid_out(data, replace(theirs, shapes=own.shapes)), encoder)


def seen_anew(data: Dataset, encoder: Encoder | None) -> Dataset:
    """For fine-tuning. The latents stay as they were, and these frames become familiar: a model will learn them."""
    if encoder is not None and data.footage is not None and data.footage.cameras.names == encoder.about.cameras.names:
        strange = accustom(encoder, data.footage)
        if strange > MOST_STRANGE_SHARE:
            say(
                f"Warning: {strange:.0%} of these frames look unlike the earlier run's. Its encoder is kept, and may "
                "be blind to what is new in them. If the camera or the scene has changed, leave out --init."
            )
    return seen_by(data, encoder)


def seen_in(folder: RunFolder, data: Dataset) -> Dataset:
    """The data as this run sees it. The folder, which the caller holds, is left with the encoder."""
    if data.schema.cameras is None:
        return data
    if data.encoder is None:
        data = seen_by(data, encoder_of(folder.path) or _first_encoder(folder, data))
    if not (folder.path / FILE).is_file():
        data.encoder.save(folder.path)
    return data


def _first_encoder(folder: RunFolder, data: Dataset) -> Encoder:
    record = folder.record
    lender = record.ensemble_from if isinstance(record, PolicyRecord) else None
    if lender and (lent := encoder_of(lender)):
        return lent
    if lender or any(folder.path.rglob("*.safetensors")):
        raise InputError(f"{folder.path} has lost its {FILE}, without which its weights mean nothing.")
    assert isinstance(record, PolicyRecord | DynamicsRecord | AutoRecord)
    say(f"Training the encoder on {len(data):,} rows of frames.")
    with closing(Board(folder.path / "events", ["encoder"], 0)) as board:

        def report(step: int, errors: dict[str, float]) -> None:
            board.scalars({f"encoder/{name}": torch.tensor([error]) for name, error in errors.items()}, step, [0])

        encoder = train_encoder(
            data, record.members[0].seed if isinstance(record, PolicyRecord) else record.seed, report
        )
    used, explained = int(encoder.axes.any(0).sum()), max(0, encoder.about.explained)
    say(f"It uses {used} of {len(encoder.axes)} latents, which explain {explained:.0%} of how held-out frames vary.")
    if explained < LEAST_EXPLAINED:
        say("Warning: The encoder misses most of what new frames show. Log more episodes, from a camera that is fixed.")
    return encoder
