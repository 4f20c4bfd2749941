"""Flat arrays with a row for each step: D4RL's versions 0 and 2, and the same under other usual names."""

import numpy as np

from leadline.data import columns
from leadline.data.episodes import unflagged_resets
from leadline.data.readers.archive import Archive
from leadline.data.reading import Contents, Reading
from leadline.data.repairs.far import far_values

# What each array may be called. The first that the file has is taken.
NAMES = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminals": ("terminals", "terminal", "terminations", "terminated"),
    "dones": ("dones", "done"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated"),
    "starts": ("episode_starts", "episode_start", "is_first"),
    "action_log_probs": ("infos/action_log_probs", "action_log_probs"),
    # Written by `leadline collect`.
    "action_choices": ("metadata/action_choices",),
    "action_bounds": ("metadata/action_bounds",),
}
_ENDS = {"terminals", "dones", "timeouts", "starts", "next_observations"}


def read(archive: Archive, reading: Reading) -> Contents:
    found = {ours: name for ours, names in NAMES.items() for name in reversed(names) if name in archive}
    seen = found.get("observations", "observations")
    kin = NAMES["observations"][3:] if seen.startswith("state") else NAMES["observations"][:3]
    following = [form.format(name) for name in kin for form in ("next_{}", "{}_next")]
    if present := [name for name in following if name in archive]:
        found["next_observations"] = present[0]
    required = ["observations", "actions", *["rewards"] * (reading.reward is None)]
    required += ["terminals"] * (not _ENDS & found.keys())
    contents = archive.read_as({name: ours for ours, name in ({key: key for key in required} | found).items()}, {})

    per_row = {key: columns.numeric(key, contents[key]) for key in contents if not key.startswith("action_")}
    columns.check_lengths(per_row, least=2)
    flags = {key: columns.flags(found[key], contents.pop(key)) for key in _ENDS & found.keys() - {"next_observations"}}
    never = np.zeros(len(per_row["observations"]), bool)
    timeouts = flags.get("timeouts", never)
    contents["terminals"] = flags.get("terminals", flags.get("dones", never) & ~timeouts)
    contents["timeouts"] = timeouts | flags.get("dones", never) | np.r_[flags.get("starts", never)[1:], False]
    if _ENDS & found.keys() == {"terminals"}:
        observations = columns.matrix("observations", per_row["observations"], np.inf)
        if far := far_values(observations, "sensor"):
            observations = observations.copy()
            for column, rows in far.items():
                observations[rows, column] = np.median(observations[~rows, column]) if not rows.all() else 0
        contents["timeouts"] = unflagged_resets(observations, contents["terminals"], together=2 * reading.repair)
        if count := np.count_nonzero(contents["timeouts"]):
            contents["notes"] = [f"The file marks no time limits; {count} episode ends were found from their jumps."]
    return contents
