"""Save a dataset in D4RL's version 2 layout."""

import zipfile
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.footage import Footage
from leadline.data.frames import FRAME, pieces
from leadline.data.schema import Array
from leadline.files import whole_file


def write_d4rl(data: Dataset, path: Path, states: Array | None = None) -> None:
    """As npz if the path says so, and otherwise as HDF5.

    Of a dataset with a camera, the frames are the observations, and the `states` behind them may be kept too.
    """
    schema = data.schema
    arrays: dict[str, Any] = {key: getattr(data, key) for key in ("observations", "actions", "next_observations")}
    arrays |= {"rewards": data.rewards.astype(np.float32), "terminals": data.terminals, "timeouts": data.timeouts}
    if data.action_log_probs is not None:
        arrays["infos/action_log_probs"] = data.action_log_probs.astype(np.float32)
    if schema.discrete:
        arrays["metadata/action_choices"] = np.array(schema.choices)
    elif data.bounds_given:
        arrays["metadata/action_bounds"] = np.array([schema.low, schema.high])

    if data.footage:
        del arrays["observations"], arrays["next_observations"]
        arrays |= {} if states is None else {"infos/states": states}

    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as partial, partial.open("w+b") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, **arrays)
            if data.footage:
                _add_to_npz(file, data.footage)
        else:
            with h5py.File(file, "w") as hdf5:
                hdf5.update(arrays)
                if data.footage:
                    _add_to_hdf5(hdf5, data.footage)


def _add_to_npz(file: IO[bytes], footage: Footage) -> None:
    shape = len(footage.now), *FRAME
    with (
        zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("observations.npy", "w", force_zip64=True) as member,
    ):
        np.lib.format.write_array_header_1_0(member, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for piece in pieces(shape):
            member.write(footage.reel[footage.now[piece, 0]].tobytes())


def _add_to_hdf5(file: h5py.File, footage: Footage) -> None:
    shape = len(footage.now), *FRAME
    frames = file.create_dataset("observations", shape, np.uint8, chunks=(16, *FRAME), compression=1)
    for piece in pieces(shape):
        frames[piece] = footage.reel[footage.now[piece, 0]]
