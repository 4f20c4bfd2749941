"""Recognise rows that an earlier run has met, in whatever file and place they turn up again.

A *mark* is a hash of a few consecutive rows. One row is enough where rows do not repeat. Where they do, as in a finite
task or a quiet plant, it takes a longer stretch to tell a copy from a coincidence.
"""

from collections.abc import Iterator

import numpy as np

from leadline.data.dataset import Dataset
from leadline.data.pieces import own_columns
from leadline.data.schema import Array

SPANS = (1, 4, 16, 64)
# A span is long enough if this share of its stretches differ.
DISTINCT = 0.999


def marks_of(data: Dataset) -> Array:
    """One for the stretch that begins at each row."""
    for marks in _at_each_span(data):
        if len(np.unique(marks)) >= DISTINCT * len(data):
            break
    return marks


def beginning(data: Dataset, marks: Array) -> Array:
    """Whether each row begins one of the marked stretches."""
    return np.asarray(np.any([np.isin(own, marks) for own in _at_each_span(data)], 0))


def within(data: Dataset, marks: Array) -> Array:
    """Whether each row is in one of the marked stretches."""
    found = np.zeros(len(data), bool)
    for span, own in zip(SPANS, _at_each_span(data), strict=True):
        begins = np.isin(own, marks)
        for offset in range(span):
            found |= np.roll(begins, offset)
    return found


def _at_each_span(data: Dataset) -> Iterator[Array]:
    """Stretches wrap round from the last row to the first."""
    hashes, span = _row_hashes(data), 1
    for wanted in SPANS:
        while span < wanted:
            hashes, span = _mixed(_mixed(hashes) ^ np.roll(hashes, -span)), 2 * span
        yield hashes.view(np.int64)


def _row_hashes(data: Dataset) -> Array:
    """The reward and the history are left out, since a job may change them."""
    hashes = np.zeros(len(data), np.uint64)
    columns = own_columns(data.schema)
    if data.footage:  # The last bits of a latent depend on the machine, so the frames stand for it.
        columns = [column for column in columns if data.schema.observations[column] in data.schema.vectors]
        for checksums in data.footage.reel.checksums_of(data.footage.now).T:
            hashes = _mixed(hashes ^ checksums)
    observations = [data.observations[:, column] for column in columns]
    for values in [*observations, *data.actions.reshape(len(data), -1).T]:
        hashes = _mixed(hashes ^ values.astype(np.float32).view(np.uint32))
    return hashes


def _mixed(bits: Array) -> Array:
    """SplitMix64 (Steele et al. 2014). Runs store these hashes, so it can never change."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
