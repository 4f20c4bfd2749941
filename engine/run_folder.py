"""A run's folder: its record, its summary, and the lock that keeps a second writer out."""

import json
import platform
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from leadline.data.reading import Reading
from leadline.engine.formats import FORMAT, upgraded
from leadline.engine.record import Record, record_type
from leadline.engine.storage import DamagedFileError, check_format
from leadline.engine.typed import from_json, to_json
from leadline.errors import InputError
from leadline.files import whole_file

LOCK = ".lock"
RECORDED = ("leadline", "torch", "numpy", "gymnasium", "mujoco")
RecordT = TypeVar("RecordT", bound=Record)


def _is_leftover(path: Path) -> bool:
    return path.name == LOCK or path.match(".*.partial")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def check_free(self) -> None:
        """A run starts only in a folder that is missing or empty."""
        if self.path.exists() and (not self.path.is_dir() or not all(map(_is_leftover, self.path.iterdir()))):
            raise InputError(
                f"{self.path} already exists, and a run is never overwritten. Choose another --out, "
                "or continue an interrupted run with `leadline resume`."
            )

    @contextmanager
    def create(self, record: Record, prepare: Callable[[Path], None] | None = None) -> Iterator[None]:
        """Start a new run, and hold it as `hold` does. `prepare` writes what must be there before its record is."""
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        versions = {name: found.version for name in RECORDED for found in distributions(name=name)}
        origin = {"versions": versions | {"python": platform.python_version()}, "command_line": sys.argv}
        with self.hold():
            self.check_free()
            if prepare is not None:
                prepare(self.path)
            self.write("config.json", to_json(record) | origin)
            yield

    @contextmanager
    def hold(self, wait: float = 0) -> Iterator[None]:
        """The system drops the lock when its process dies, so a killed run can be resumed at once."""
        try:
            lock = FileLock(self.path / LOCK).acquire(wait)
        except Timeout:
            raise InputError(f"Another process is writing {self.path}. Wait for it to end, or stop it.") from None
        with lock:
            for leftover in self.path.glob(".*.partial"):
                leftover.unlink()
            yield

    @property
    def record(self) -> Record:
        content = self.read("config.json")
        try:
            record: Record = from_json(record_type(content.get("method")), upgraded(content, content["format"]))
            Reading(**(record.data.source.options if record.data.source else {}))
        except (ValueError, TypeError) as error:
            raise DamagedFileError(f"{self.path / 'config.json'} is damaged: {error}.") from error
        return record

    def record_as(self, kind: type[RecordT]) -> RecordT:
        if not isinstance(record := self.record, kind):
            raise InputError(f"{self.path} is a run of {record.method}, which cannot be used for this.")
        return record

    @property
    def started(self) -> bool:
        return (self.path / "config.json").exists()

    @property
    def whole(self) -> Path | None:
        """The run that this one is a part of."""
        levels, above = self.record.within, self.path.resolve().parents
        return above[levels - 1] if 0 < levels <= len(above) else None

    @property
    def finished(self) -> bool:
        return (self.path / "summary.json").exists()

    def write(self, name: str, content: Mapping[str, Any]) -> None:
        with whole_file(self.path / name) as partial:
            partial.write_text(json.dumps({**content, "format": FORMAT}, indent=2, allow_nan=False) + "\n")

    def read(self, name: str) -> dict[str, Any]:
        path = self.path / name
        if not path.is_file():
            raise InputError(f"{self.path} has no {name}. Name a folder that a training command wrote with --out.")
        try:
            content = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise DamagedFileError(f"{path} is damaged ({error}).") from error
        check_format(path, content.get("format"))
        return content
