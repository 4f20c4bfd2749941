"""The kinds of model, and which one a dataset gets."""

from pathlib import Path
from typing import Any

from torch import nn

from leadline.data.dataset import Dataset
from leadline.dynamics.gaussian.ensemble import Ensemble
from leadline.dynamics.latent.encoder import Encoder
from leadline.dynamics.latent.model import Latent
from leadline.dynamics.plant.plant import Plant
from leadline.dynamics.plant.roles import is_plant
from leadline.dynamics.trained import FILE, Dynamics
from leadline.engine.storage import load_tensors
from leadline.errors import InputError
from leadline.parts import Using, chosen, name_of, needed

KINDS: dict[str, type[Dynamics]] = {name_of(kind): kind for kind in (Ensemble, Plant, Latent)}


def default_kind(data: Dataset) -> type[Dynamics]:
    return Latent if data.schema.cameras else Plant if is_plant(data) else Ensemble


def choose_kind(model: Any) -> type[Dynamics]:
    """From a name, a `module:name`, a subclass of `Dynamics`, or a subclass of `nn.Module` to make an ensemble of."""
    model = chosen("model", model, KINDS)
    if isinstance(model, str):
        return KINDS[model]
    if not isinstance(model, type) or not issubclass(model, Dynamics | nn.Module):
        raise InputError(
            f"A model is a subclass of leadline.Dynamics, or of torch.nn.Module with __init__(self, inputs, outputs), "
            f"not a {type(model).__name__} object. Pass the class, so that each member can have weights of its own."
        )
    if KINDS.get(name_of(model), model) is not model:
        raise InputError(f"{name_of(model)!r} is the name of a built-in model. Give yours another.")
    return Ensemble.of(model) if issubclass(model, nn.Module) else model


def stored_kind(name: str, using: Using = ()) -> type[Dynamics]:
    return KINDS.get(name) or choose_kind(needed("model", name, using))


def load(folder: Path, using: Using = ()) -> Dynamics:
    tensors, description = load_tensors(folder / FILE)
    dynamics = stored_kind(description["model"], using).restore(tensors, description)
    if isinstance(dynamics, Latent):
        dynamics.encoder = Encoder.load(folder)
    return dynamics
