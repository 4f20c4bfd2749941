"""Tensors on disk: safetensors, with a JSON description, a format version and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from leadline.engine.formats import FORMAT, OLDEST_FORMAT, upgraded, upgraded_tensors
from leadline.errors import InputError
from leadline.files import whole_file


class DamagedFileError(InputError):
    """The file is not as it was written."""


def check_format(path: Path, version: object) -> None:
    if version not in range(OLDEST_FORMAT, FORMAT + 1):
        raise InputError(
            f"{path} has format version {version!r}, but this Leadline reads {OLDEST_FORMAT} to {FORMAT}. "
            "Upgrade Leadline."
        )


def save_tensors(path: Path, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(description)
    metadata = {"leadline_format": str(FORMAT), "description": text, "crc32": _checksum(plain, text)}
    with whole_file(path) as partial:
        partial.write_bytes(safetensors.torch.save(plain, metadata))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU wherever they were saved from, and their description."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
        version, text, checksum = int(metadata["leadline_format"]), metadata["description"], metadata["crc32"]
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged or is not a Leadline file ({error}).") from error
    check_format(path, version)
    if checksum != _checksum(tensors, text):
        raise DamagedFileError(f"{path} is damaged: its contents do not match its checksum.")
    return upgraded_tensors(tensors, version), upgraded(json.loads(text), version)


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].numpy().data, zlib.crc32(name.encode(), total))
    return f"{total:08x}"
