"""Open a dataset in any format, choosing the reader from the path and the contents."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import h5py
import numpy as np

from leadline.data.actions import levels, two_valued
from leadline.data.dataset import Dataset
from leadline.data.footage import with_footage
from leadline.data.frames import Reel
from leadline.data.latents import laid_out
from leadline.data.locate import locate, minari_folder
from leadline.data.readers import d3rlpy, d4rl, neorl, robomimic
from leadline.data.readers.archive import PICKLE_ADVICE, join_files, open_archive
from leadline.data.reading import ENCODING, Contents, Reading
from leadline.data.relabel import RewardFormula
from leadline.errors import InputError, unknown


class Frame(Protocol):
    """A data frame: pandas', Polars' or Arrow's."""

    def __arrow_c_stream__(self) -> object: ...


Source = str | Path | Sequence[str | Path] | Frame | Sequence[Frame] | Dataset

_TABLES_ONLY = ["actions", "terminal", "episode", "time", "max_gap", "time_format", "decimal", "encoding", "sheet"]
_TABLES_ONLY += ["every", "value_column", "next_observations"]
# What a reader may say beside the arguments of `Dataset`.
_ABOUT = ["family", "env", "env_arguments", "env_steps", "reference_scores"]
_ABOUT += ["formulas", "from_table", "times", "time_name", "period", "teleports"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")


def load_dataset(source: Source, **options: Any) -> Dataset:
    """Read a file, a folder, a glob, a D4RL name, a Minari id or a data frame, or a list of them.

    `options` are the fields of `Reading`.
    """
    if isinstance(source, Dataset):
        if options.keys() - ENCODING:
            raise InputError("Reading options apply to files, not to a Dataset that is already in memory.")
        return _for_encoder(source, Reading(**options))
    if wrong := [name for name in options if name not in Reading.__annotations__]:
        raise unknown("reading option", wrong[0], Reading.__annotations__)
    reading = Reading(**options)
    parts: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not all(isinstance(part, str | os.PathLike) for part in parts):
        from leadline.data.readers import table

        return _assemble(table.read_frames(parts, reading), reading)

    names = [os.fspath(part) for part in parts]
    title = ", ".join(names[:2]) + f" and {len(names) - 2} more" * (len(names) > 2) or "DATA"
    try:
        paths, known = locate(names)
        contents = _read(paths, reading, reel := Reel())
        data = _assemble(known | (with_footage(contents, reel) if reel.shapes else contents), reading)
    except InputError as error:
        raise InputError(f"{title}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{title}: It cannot be read ({error}).") from error
    # The files themselves are recorded, so that one which a folder gains later does not change the dataset.
    stored = names if known else [str(path) for path in paths]
    data.source = {"path": stored[0] if len(stored) == 1 else stored, "options": reading.given()}
    data.unrepaired = None
    return data


def _read(paths: list[Path], reading: Reading, reel: Reel) -> Contents:
    kinds = [_kind(path, f"{path.name} is" if len(paths) > 1 else "It is") for path in paths]
    if not {"minari", "arrays"} & set(kinds):
        from leadline.data.readers import table

        return table.read_files(paths, kinds, reading, reel)
    if len(set(kinds)) > 1:
        raise InputError("These are of different formats. Give only tables, or only files of arrays.")
    if kinds[0] == "arrays":
        return join_files({path: _read_archive(path, reading, reel) for path in paths})
    from leadline.data.readers import minari

    reading.refuse(_TABLES_ONLY, "a Minari dataset")
    return join_files({path: minari.read(minari_folder(path) or path, reading, reel) for path in paths})


def _kind(path: Path, it_is: str) -> str:
    start, suffix = b"", path.suffix.lower()
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(64)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{it_is} a Git LFS pointer, not the data. Fetch the file with `git lfs pull`.")
    if start[:1] == b"\x80" or suffix in (".pkl", ".pickle", ".pt", ".pth", ".npy"):
        raise InputError(PICKLE_ADVICE if start[:1] != b"\x93" else f"{it_is} one array. Save all with numpy.savez.")
    if suffix in _WORKBOOKS:
        return "workbook"
    if minari_folder(path):
        return "minari"
    if start[:4] == b"PK\x03\x04" or suffix in (".npz", ".h5", ".hdf5") or h5py.is_hdf5(path):
        return "arrays"
    if path.is_dir() or start[:4] == b"PAR1":
        return "parquet"
    return "gzip" if start[:2] == b"\x1f\x8b" else "text"


def _read_archive(path: Path, reading: Reading, reel: Reel) -> Contents:
    with open_archive(path, reel) as archive:
        reading.refuse(_TABLES_ONLY, "a file of arrays")
        if robomimic.demos(archive):
            return robomimic.read(archive, reading)
        if not ("num_episodes" in archive or "discrete_action" in archive or neorl.recognises(archive)):
            return d4rl.read(archive, reading)
        reading.refuse(["observations", "images"], "a file of this layout")
        if "num_episodes" in archive:
            return d3rlpy.read_version_2(archive)
        return d3rlpy.read_version_1(archive, reading.repair) if "discrete_action" in archive else neorl.read(archive)


def _assemble(contents: Contents, reading: Reading) -> Dataset:
    about = {key: contents.pop(key) for key in _ABOUT if key in contents}
    left_out, notes = Counter[str](contents.pop("left_out", {})), contents.pop("notes", [])
    contents.setdefault("context", reading.context)
    contents.setdefault("repair", reading.repair)
    if reading.time_limit is not None and "from_table" not in about:
        contents["time_limit"] = reading.time_limit
    if reading.action_type:
        contents["action_type"] = reading.action_type
        is_choice = reading.action_type == ("discrete",) and np.size(contents["actions"][:1]) == 1
        contents.pop("action_bounds" if is_choice else "action_choices", None)
    if reading.action_low or reading.action_high:
        contents["action_bounds"] = reading.action_low or None, reading.action_high or None
    has_rewards = "rewards" in contents
    if not (has_rewards or reading.reward or "images" in contents):
        raise InputError("It has no rewards. Give one with --reward FORMULA.")
    contents.setdefault("rewards", np.zeros(len(contents["actions"])))

    data = _for_encoder(Dataset(**contents), reading)
    vars(data).update(about, history_given=reading.history is not None)
    data.left_out, data.notes = dict(left_out + Counter(data.left_out)), notes + data.notes
    if data.from_table and not reading.action_type:
        data.schema = replace(data.schema, levels=levels(data.actions, two_valued(data.actions), data.schema.actions))
    if reading.reward is not None and not data.from_table:
        if not has_rewards and "reward" in RewardFormula(reading.reward, data.schema).formula.columns:
            raise InputError("It has no rewards, so the formula cannot use `reward`.")
        data = data.relabel(reading.reward)
    return data.with_history(reading.history) if reading.history else data


def _for_encoder(data: Dataset, reading: Reading) -> Dataset:
    if data.schema.cameras is None:
        reading.refuse(ENCODING, "data with no cameras")
        return data
    settings = {name: value for name, value in reading.given().items() if name in ENCODING}
    return laid_out(data, replace(data.schema.cameras, **settings)) if settings else data
