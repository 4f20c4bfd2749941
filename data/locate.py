"""From what the user gave as DATA to files on this machine."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from leadline.data import download
from leadline.data.reading import Contents
from leadline.errors import InputError

_MINARI_ID = re.compile(r"[\w-]+(/[\w-]+)+-v\d+")
# A folder stands for its files of the first of these kinds that it has.
_KINDS = (
    (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx"),
    (".npz", ".h5", ".hdf5"),
    (".txt", ".txt.gz", ".dat", ".log"),
)


def locate(sources: Sequence[str]) -> tuple[list[Path], Contents]:
    """The paths, each once, and whatever a name says about them. A local file always comes first."""
    paths: list[Path] = []
    known: Contents = {}
    for source in sources:
        if (path := Path(source).expanduser()).exists():
            paths += _within(path)
        elif match := download.NAME.fullmatch(source):
            paths.append(download.fetch(source))
            known = {"env": download.ENVS.get(match[1])}
        elif matches := glob.glob(str(path), recursive=True):  # noqa: PTH207
            paths += [file for each in sorted(map(Path, matches), key=_natural) for file in _within(each)]
        elif _MINARI_ID.fullmatch(source):
            from leadline.data.readers import minari

            paths.append(minari.locate(source))
        else:
            which = f" as {source}" * (len(sources) > 1)
            raise InputError(f"There is no such file or folder{which}, and it is neither a D4RL name nor a Minari id.")
    if not paths:
        raise InputError("Name at least one file.")
    return list(dict.fromkeys(path.resolve() for path in paths)), known


def minari_folder(path: Path) -> Path | None:
    beside = [path.parent] if path.name in ("main_data.hdf5", "metadata.json") else []
    for folder in (path, path / "data", *beside):
        if (folder / "metadata.json").is_file() and not any(folder.glob("*.csv")):
            return folder
    return None


def _within(path: Path) -> list[Path]:
    """A Minari or a Parquet dataset stays one path."""
    if not path.is_dir() or minari_folder(path) or any(path.rglob("*.parquet")):
        return [path]
    # Hidden files, and those by which a spreadsheet marks a workbook as open, are not logs.
    files = [f for f in path.rglob("*") if not any(part.startswith((".", "~$")) for part in f.relative_to(path).parts)]
    for suffixes in _KINDS:
        if found := [file for file in files if file.name.lower().endswith(suffixes) and file.is_file()]:
            return sorted(found, key=_natural)
    raise InputError("It is a folder, but holds no tables, no files of arrays and no Minari dataset.")


def _natural(path: Path) -> list[str]:
    """So that day2 comes before day10."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
