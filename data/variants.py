"""The logs of several robots or plants as one dataset, in which each row says whose it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.pieces import VARIANT, check_columns, joined, own_columns
from leadline.data.schema import Schema
from leadline.errors import InputError


def has_variants(schema: Schema) -> bool:
    return len(own_columns(schema)) < len(schema.observations)


def each_variant(sources: Any) -> Sequence[Any]:
    if not isinstance(sources, list | tuple) or len(sources) < 2:
        raise InputError("With --variants, name a dataset for each of two or more robots or plants.")
    return sources


def as_variants(parts: Sequence[Dataset]) -> Dataset:
    """One-hot columns after the observations tell the parts apart."""
    first, seen = parts[0].schema, len(parts[0].schema.observations)
    if has_variants(first):
        raise InputError(f"With --variants, no observation's name may begin with {VARIANT!r}.")
    for number, part in enumerate(parts[1:], 2):
        check_columns(first, part.schema, "the first dataset", f"dataset {number}")
        if (part.schema.context, part.schema.history) != (first.context, first.history):
            raise InputError(f"Dataset {number} has another context or history than the first.")

    whole = joined(parts)
    codes = np.eye(len(parts), dtype=whole.observations.dtype).repeat([len(part) for part in parts], 0)
    whole.observations, whole._next = (np.hstack([each[:, :seen], codes]) for each in (whole.observations, whole._next))
    names = tuple(f"{VARIANT}{number + 1}" for number in range(len(parts)))
    whole.schema = replace(whole.schema, observations=first.observations + names, history=0, padding=())
    whole = whole.with_history(first.history) if first.history else whole
    files = [part.source for part in parts if part.source]
    if len(files) == len(parts) and all(each["options"] == files[0]["options"] for each in files):
        whole.source = files[0] | {"path": [each["path"] for each in files]}
    return whole
