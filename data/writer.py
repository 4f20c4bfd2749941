"""Save a dataset in D4RL's version 2 layout."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from leadline.data.dataset import Dataset
from leadline.files import whole_file


def write_d4rl(data: Dataset, path: Path) -> None:
    """As npz if the path says so, and otherwise as HDF5."""
    schema = data.schema
    arrays: dict[str, Any] = {key: getattr(data, key) for key in ("observations", "actions", "next_observations")}
    arrays |= {"rewards": data.rewards.astype(np.float32), "terminals": data.terminals, "timeouts": data.timeouts}
    if data.action_log_probs is not None:
        arrays["infos/action_log_probs"] = data.action_log_probs.astype(np.float32)
    if schema.discrete:
        arrays["metadata/action_choices"] = np.array(schema.choices)
    elif data.bounds_given:
        arrays["metadata/action_bounds"] = np.array([schema.low, schema.high])

    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as partial, partial.open("w+b") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, **arrays)
        else:
            with h5py.File(file, "w") as hdf5:
                hdf5.update(arrays)
