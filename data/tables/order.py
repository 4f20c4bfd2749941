"""Put a log's rows in order, and find where one step does not lead to the next."""

import numpy as np

from leadline.data.schema import Array


def arrange(rows: int, episodes: Array | None, times: Array | None, max_gap: float | None) -> tuple[Array, Array]:
    """The order in which to take the rows, and whether each row in that order is followed by a break."""
    order, breaks = np.arange(rows), np.zeros(rows, bool)
    labels = np.zeros(rows, np.int64)
    if episodes is not None:
        labels = _labels(episodes)
        if np.mean(np.diff(labels) != 0) > 0.5:  # Several plants logging in turn into one file.
            order = np.argsort(labels, kind="stable")
    if times is not None:
        steps = np.diff(times[order])[np.diff(labels[order]) == 0]
        # Newest first, or shuffled. A clock that only now and then goes back (a restart, summer time) is a break.
        if np.sum(steps < 0) > 0.3 * np.sum(np.abs(steps) > 0):
            order = np.lexsort((times, labels))
    breaks[:-1] = np.diff(labels[order]) != 0
    if times is not None:
        steps = np.diff(times[order])
        within = steps[~breaks[:-1] & np.isfinite(steps)]
        if (within > 0).any():
            breaks[:-1] |= (steps < 0) | (steps > (max_gap or 1.5 * np.median(within[within > 0])))
            if np.mean(within == 0) < 0.25:  # More often than that, the clock is just coarser than the steps.
                breaks[:-1] |= steps == 0
    return order, breaks


def _labels(episodes: Array) -> Array:
    """Episodes numbered in order of first appearance. A row with no label stays with the row before it."""
    latest_labelled = np.maximum.accumulate(np.where(np.isnan(episodes), 0, np.arange(len(episodes))))
    _, first, inverse = np.unique(episodes[latest_labelled], return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[inverse])
