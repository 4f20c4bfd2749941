"""HDF5 and npz files behind one face: named arrays whose sizes are known before they are read."""

import math
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.lib import format as npy

from leadline.data import columns
from leadline.data.frames import Reel, are_frames, check_frames, check_room, pieces
from leadline.data.limits import check_size
from leadline.data.reading import Contents
from leadline.data.schema import Array
from leadline.errors import InputError

PICKLE_ADVICE = (
    "It holds pickled Python objects, which can run code when loaded, so Leadline never opens them. If you trust it, "
    "load it yourself and save plain arrays: numpy.savez(path, observations=..., actions=..., rewards=..., "
    "terminals=..., timeouts=...)."
)


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], Array]
    in_pieces: Callable[[], Iterator[Array]]


@dataclass(frozen=True)
class Archive:
    """Names are in lower case, with groups separated by slashes."""

    entries: Mapping[str, Entry]
    reel: Reel
    """Where its frames go."""

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def read(self, names: Iterable[str]) -> dict[str, Array]:
        """These arrays, unless one is missing or together they are too large."""
        entries = {name: self._entry(name) for name in names}.items()
        shapes = [entry.shape for _, entry in entries if entry.shape]
        size = sum(math.prod(entry.shape) * max(4, entry.dtype.itemsize) for _, entry in entries)
        check_size(max((s[0] for s in shapes), default=0), max((math.prod(s[1:]) for s in shapes), default=0), size)
        return {name: entry.read() for name, entry in entries}

    def observed(self, keys: Mapping[str, str]) -> dict[str, Array]:
        """Observations by key, from the arrays with these names. Frames go on the reel, and give their numbers."""
        entries = {key: self._entry(name) for key, name in keys.items()}
        cameras = {key: entry for key, entry in entries.items() if are_frames(entry.shape)}
        for key, entry in cameras.items():
            check_frames(keys[key], entry.shape[1:], entry.dtype)
        check_room(sum(entry.shape[0] for entry in cameras.values()))
        arrays = self.read(name for key, name in keys.items() if key not in cameras)
        return {
            key: self.reel.add(key, cameras[key].in_pieces()) if key in cameras else arrays[name]
            for key, name in keys.items()
        }

    def read_as(self, required: Mapping[str, str], optional: Mapping[str, str]) -> Contents:
        """Both map the file's names to ours."""
        names = {**required, **{name: ours for name, ours in optional.items() if name in self}}
        return {names[name]: array for name, array in self.read(names).items()}

    def _entry(self, name: str) -> Entry:
        if name not in self:
            found = ", ".join(list(self.entries)[:20]) or "nothing"
            raise InputError(f"The key {name!r} is missing. The file has: {found}.")
        if self.entries[name].dtype.hasobject:
            raise InputError(f"{name} is not an array of numbers, or its rows differ in size. {PICKLE_ADVICE}")
        return self.entries[name]


@contextmanager
def open_archive(path: Path, reel: Reel) -> Iterator[Archive]:
    """A failure to open or read the file within the block becomes a message."""
    try:
        with h5py.File(path) if h5py.is_hdf5(path) else zipfile.ZipFile(path) as file:
            entries = dict(_zip_entries(file) if isinstance(file, zipfile.ZipFile) else _hdf5_entries(file))
            lowered = {name.lower(): entry for name, entry in entries.items()}
            if len(lowered) < len(entries):
                raise InputError("Two of its keys differ only in letter case. Remove one.")
            yield Archive(lowered, reel)
    except InputError:
        raise
    except (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"It is truncated, damaged, or neither HDF5 nor npz ({error}). Copy it again.") from error


def _hdf5_entries(file: h5py.File) -> Iterator[tuple[str, Entry]]:
    names: list[str] = []
    file.visit(names.append)
    for name in names:
        if isinstance(item := file[name], h5py.Dataset):
            if item.external or item.is_virtual:
                raise InputError(f"{name} is stored in another file. Save the dataset as one file.")
            whole, parts = partial(_hdf5_whole, file, name), partial(_hdf5_pieces, file, name)
            yield name, Entry(item.shape or (), item.dtype, whole, parts)


def _hdf5_whole(file: h5py.File, name: str) -> Array:
    return np.asarray(file[name][()])


def _hdf5_pieces(file: h5py.File, name: str) -> Iterator[Array]:
    array = file[name]
    return (array[piece] for piece in pieces(array.shape))


def _zip_entries(file: zipfile.ZipFile) -> Iterator[tuple[str, Entry]]:
    has_arrays = any(name.endswith(".npy") for name in file.namelist())
    for name in file.namelist():
        if name.endswith(".pkl"):
            raise InputError(PICKLE_ADVICE)
        if name.lower().endswith((".csv", ".tsv", ".txt", ".parquet", ".xlsx")) and not has_arrays:
            raise InputError(f"It is a zip archive of tables. Unzip it, and give {name} or the folder.")
        if name.endswith(".npy"):
            with file.open(name) as member:
                shape, _, dtype = _npy_header(member)
            yield name[:-4], Entry(shape, dtype, partial(_npy_whole, file, name), partial(_npy_pieces, file, name))


def _npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return (npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0)(member)


def _npy_whole(file: zipfile.ZipFile, name: str) -> Array:
    return npy.read_array(file.open(name))


def _npy_pieces(file: zipfile.ZipFile, name: str) -> Iterator[Array]:
    with file.open(name) as member:
        shape, by_columns, dtype = _npy_header(member)
        if by_columns:
            raise InputError(f"{name} is in Fortran order, so has no whole frames. Save it with ascontiguousarray.")
        for piece in pieces(shape):
            rows = piece.stop - piece.start
            values = member.read(rows * math.prod(shape[1:]) * dtype.itemsize)
            yield np.frombuffer(values, dtype).reshape(rows, *shape[1:])


def side_by_side(parts: Mapping[str, Array]) -> tuple[Array, list[str]]:
    """Named arrays as the columns of one matrix, with a name for each column."""
    if len({len(part) for part in parts.values()}) > 1:
        raise InputError(f"These differ in length: { ({name: len(part) for name, part in parts.items()}) }.")
    flat = {name: part.reshape(len(part), -1) for name, part in parts.items()}
    names = [f"{name}_{i}" if part.shape[1] > 1 else name for name, part in flat.items() for i in range(part.shape[1])]
    return np.hstack(list(flat.values())), names


def join_episodes(episodes: Sequence[tuple[Mapping[str, Array], bool]]) -> Contents:
    """From each episode's arrays, and whether it truly ended."""
    if not episodes:
        raise InputError("It has no episodes.")
    for number, (arrays, _) in enumerate(episodes):
        lengths = {key: len(array) for key, array in arrays.items()}
        if len(set(lengths.values())) > 1 or not all(lengths.values()):
            raise InputError(f"Episode {number} is empty or has arrays of unequal length: {lengths}.")
    contents = {key: np.concatenate([arrays[key] for arrays, _ in episodes]) for key in episodes[0][0]}
    last_rows = np.cumsum([len(arrays["actions"]) for arrays, _ in episodes]) - 1
    terminals, timeouts = np.zeros((2, last_rows[-1] + 1), bool)
    terminals[last_rows], timeouts[last_rows] = [terminal for _, terminal in episodes], True
    return contents | {"terminals": terminals, "timeouts": timeouts}


def join_files(files: Mapping[Path, Contents]) -> Contents:
    """The files' rows one after another. An episode ends with its file."""
    first, *_ = parts = list(files.values())
    if len(parts) == 1:
        return first
    for part in parts:
        part["timeouts"] = np.r_[np.ravel(part["timeouts" if "timeouts" in part else "terminals"])[:-1], True]

    def layout(part: Contents) -> dict[str, Any]:
        return {key: part[key][:1].size for key in columns.PER_ROW if key in part} | {
            "names": part.get("observation_names")
        }

    for path, part in files.items():
        if layout(part) != layout(first):
            raise InputError(
                f"{path.name} has other arrays or columns than the first: {layout(part)}, {layout(first)}."
            )
        columns.check_lengths({key: part[key] for key in columns.PER_ROW if key in part}, least=1)
    joined = {
        key: np.concatenate([p[key].reshape(len(p[key]), -1) for p in parts]) for key in columns.PER_ROW if key in first
    }
    # Bounds, choices and the environment hold for the whole only if every file agrees on them.
    agreed = {key: value for key, value in first.items() if all(str(p.get(key)) == str(value) for p in parts)}
    names, starts = [path.name for path in files], np.cumsum([0, *(len(part["actions"]) for part in parts)])

    def cite(rows: list[int]) -> list[str]:
        owners = np.searchsorted(starts, rows, "right") - 1
        return [f"row {row - starts[owner]} of {names[owner]}" for row, owner in zip(rows, owners, strict=True)]

    if "action_choices" in first:
        agreed["action_choices"] = sorted({int(choice) for part in parts for choice in part.get("action_choices", ())})
    left_out: Counter[str] = sum((Counter(part.get("left_out", {})) for part in parts), Counter())
    notes = list(dict.fromkeys(note for part in parts for note in part.get("notes", ())))
    return agreed | joined | {"cite": cite, "left_out": left_out, "notes": notes}
