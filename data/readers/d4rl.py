"""D4RL's flat layout, versions 0 and 2, as HDF5 or npz."""

import numpy as np

from leadline.data import columns
from leadline.data.episodes import unflagged_resets
from leadline.data.readers.archive import Archive
from leadline.data.reading import Contents

REQUIRED = {name: name for name in ("observations", "actions", "rewards", "terminals")}
OPTIONAL = {
    "timeouts": "timeouts",
    "next_observations": "next_observations",
    "infos/action_log_probs": "action_log_probs",
    # Written by `leadline collect`.
    "metadata/action_choices": "action_choices",
    "metadata/action_bounds": "action_bounds",
}


def read(archive: Archive) -> Contents:
    contents = archive.read_as(REQUIRED, OPTIONAL)
    if "timeouts" not in contents and "next_observations" not in contents:
        arrays = {key: columns.numeric(key, contents[key]) for key in REQUIRED}
        columns.check_lengths(arrays)
        observations = columns.matrix("observations", arrays["observations"])
        contents["timeouts"] = unflagged_resets(observations, columns.flags("terminals", arrays["terminals"]))
        if found := np.count_nonzero(contents["timeouts"]):
            contents["notes"] = [f"The file marks no time limits; {found} episode ends were found from their jumps."]
    return contents
