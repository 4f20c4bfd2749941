"""What a run records of its dataset, and finding that dataset again."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from leadline.console import say
from leadline.data.conforming import conformed
from leadline.data.dataset import Dataset
from leadline.data.load import Source, load_dataset
from leadline.data.schema import Schema
from leadline.data.variants import as_variants, each_variant, has_variants
from leadline.errors import InputError


@dataclass(frozen=True)
class DataSource:
    path: str | list[str | list[str]]
    options: dict[str, Any]
    """Fields of `Reading`."""


@dataclass(frozen=True)
class DataRecord:
    source: DataSource | None
    """None for a dataset that was only ever in memory."""
    sha256: str
    rows: int
    env: str | None
    reader: int = 1
    """1 before logs were repaired, when the hash also left out the log-probabilities."""
    env_arguments: dict[str, Any] = field(default_factory=dict)
    env_steps: int | None = None
    schema: Schema | None = None
    """With whatever the run added to the data as it was read."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        source = DataSource(data.source["path"], data.source["options"]) if data.source else None
        return cls(source, data.fingerprint, len(data), data.env, 2, data.env_arguments, data.env_steps, data.schema)


def recorded_data(record: DataRecord, given: Source | None = None) -> Dataset:
    """The very rows that a run began with. `given` is where they are now, if not where they were."""
    where: Any = record.source.path if given is None and record.source else given
    if where is None:
        raise InputError("This run's dataset was in memory. Pass it again: leadline.resume(run, data).")
    options = record.source.options if record.source and not isinstance(where, Dataset) else {}
    if record.reader == 1:
        for attempt, data in enumerate(_as_once_read(where, options)):
            if data is not None and data.digest() == record.sha256:
                if attempt:
                    say("Warning: This run began before logs were repaired, so it goes on with them as they were.")
                data = copy.copy(data)
                data.schema = replace(data.schema, levels=())
                return data
    if record.schema and has_variants(record.schema) and not isinstance(where, Dataset):
        data = as_variants([load_dataset(part, **options) for part in each_variant(where)])
    else:
        data = load_dataset(where, **options)
    data = conformed(data, record.schema) if record.schema else data
    if data.fingerprint == record.sha256:
        return data
    earlier = " If it is the same file, the run's version of Leadline misread it." * (record.reader == 1)
    raise InputError(
        f"The dataset is not the one that this run began with: it has {len(data):,} rows, the run's had "
        f"{record.rows:,}, and their hashes differ. Name the original with --data, or start a new run.{earlier}"
    )


def _as_once_read(where: Source, options: dict[str, Any]) -> Iterator[Dataset | None]:
    """As it is read now, if it can be, and then without repairs."""
    data = None
    with suppress(InputError):
        data = load_dataset(where, **options)
    yield data
    if isinstance(where, Dataset) and where.source:
        where, options = where.source["path"], where.source["options"]
    with suppress(InputError):
        if not isinstance(where, Dataset):
            yield load_dataset(where, **options | {"repair": False})
        elif where.unrepaired is not None:
            yield where.unrepaired()
