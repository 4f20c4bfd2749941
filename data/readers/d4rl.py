"""Flat arrays with a row for each step: D4RL's versions 0 and 2, and the same under other usual names."""

import numpy as np

from leadline.data import columns
from leadline.data.episodes import unflagged_resets
from leadline.data.footage import chosen_keys
from leadline.data.frames import are_frames
from leadline.data.readers.archive import Archive, side_by_side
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
    has_cameras = bool(reading.images) or (seen in archive and are_frames(archive.entries[seen].shape))
    if not has_cameras:
        reading.refuse(["observations"], "a file of arrays with no --images")
    if following := _next_of(seen, archive):
        found["next_observations"] = following
    required = ["observations", "actions", *["rewards"] * (reading.reward is None and not has_cameras)]
    required += ["terminals"] * (not _ENDS & found.keys())
    names = {key: key for key in required} | found
    apart = ("observations", "next_observations") if has_cameras else ()
    contents = archive.read_as({name: ours for ours, name in names.items() if ours not in apart}, {})
    seen_by_cameras, labels = _with_cameras(archive, reading) if has_cameras else ({}, {})
    contents |= seen_by_cameras

    per_row = {key: columns.numeric(key, contents[key]) for key in contents if not key.startswith("action_")}
    columns.check_lengths(per_row, least=2)
    flags = {key: columns.flags(found[key], contents.pop(key)) for key in _ENDS & found.keys() - {"next_observations"}}
    never = np.zeros(len(per_row["observations"]), bool)
    timeouts = flags.get("timeouts", never)
    contents["terminals"] = flags.get("terminals", flags.get("dones", never) & ~timeouts)
    contents["timeouts"] = timeouts | flags.get("dones", never) | np.r_[flags.get("starts", never)[1:], False]
    if flags.keys() == {"terminals"} and "next_observations" not in contents:
        observations = columns.matrix("observations", per_row["observations"], np.inf)
        if has_cameras:
            cameras = [labels["observation_names"].index(name) for name in archive.reel.shapes]
            vectors = np.delete(observations, cameras, 1)
            observations = vectors if vectors.size else archive.reel.sketches(observations)
        elif far := far_values(observations, "sensor"):
            observations = observations.copy()
            for column, rows in far.items():
                observations[rows, column] = np.median(observations[~rows, column]) if not rows.all() else 0
        contents["timeouts"] = unflagged_resets(observations, contents["terminals"], together=2 * reading.repair)
        if count := np.count_nonzero(contents["timeouts"]):
            contents["notes"] = [f"The file marks no time limits; {count} episode ends were found from their jumps."]
    return contents | labels


def _next_of(name: str, archive: Archive) -> str | None:
    usual = NAMES["observations"]
    kin = (usual[3:] if name.startswith("state") else usual[:3]) if name in usual else [name]
    following = [form.format(each) for each in kin for form in ("next_{}", "{}_next")]
    return next((each for each in following if each in archive), None)


def _with_cameras(archive: Archive, reading: Reading) -> tuple[Contents, Contents]:
    """The observations, and their names. Beside named cameras, the usual array of vectors is kept."""
    shapes = {name: entry.shape for name, entry in archive.entries.items()}
    images, named = ([key.lower() for key in keys] for keys in (reading.images, reading.observations))
    usual = [name for name in NAMES["observations"] if name in archive and name not in images][:1]
    keys = chosen_keys(shapes, [*(named or usual), *images], images)
    if not any(are_frames(shapes[key]) for key in keys):
        keys += usual
    parts = archive.observed({key: key for key in keys})
    observations, names = side_by_side({key: columns.numeric(key, part) for key, part in parts.items()})
    contents = {"observations": observations}
    following = {key: name for key in keys if (name := _next_of(key, archive))}
    vectors = [key for key in keys if not are_frames(shapes[key])]
    if following.keys() >= set(vectors or keys):
        after = archive.observed(following)
        unknown = np.full(len(observations), -1, np.float32)
        contents["next_observations"], _ = side_by_side({key: after.get(key, unknown) for key in keys})
    return contents, {"observation_names": names}
