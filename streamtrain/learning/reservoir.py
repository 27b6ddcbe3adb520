"""A bounded sample of all history, by priority sampling, that leans towards recent rows.

Its table is that of parsed records, plus each row's `key` and its `inclusion` probability.
Weighting a row by the inverse of that undoes the sampling, so scores stay calibrated.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.records.keys import Keys, uniforms
from streamtrain.records.tables import event_times, labels
from streamtrain.registry.entries import Window

Floats = NDArray[np.float64]


def with_keys(rows: pa.Table, keys: Keys) -> pa.Table:
    """Parsed records as candidates for the reservoir."""
    return rows.append_column("key", [keys]).append_column("inclusion", [np.ones(len(keys))])


def keys_of(rows: pa.Table) -> Keys:
    return np.asarray(rows["key"], np.uint64)


@dataclass(frozen=True)
class Sampler:
    """Samples as of one window. No result depends on the order or grouping of the rows."""

    window: Window
    seed: int
    capacity: int
    """Rows for each pool."""
    pool_by_label: bool
    """False for regression, which has one pool."""

    def contenders(self, rows: pa.Table) -> pa.Table:
        """The rows that `thin` could keep or take its threshold from, whatever joins them."""
        rank = self._priority(rows) / self._luck(rows)
        return rows.filter(rank >= self._thresholds(rows, rank, self.capacity))

    def thin(self, rows: pa.Table) -> pa.Table:
        """Cuts each pool to the capacity, and orders the rows by key."""
        priority = self._priority(rows)
        rank = priority / self._luck(rows)
        threshold = self._thresholds(rows, rank, self.capacity)
        inclusion = np.minimum(rows["inclusion"], priority / np.maximum(threshold, priority))
        thinned = rows.drop_columns("inclusion").append_column("inclusion", [inclusion])
        return thinned.filter(rank > threshold).sort_by("key")

    def draw(self, reservoir: pa.Table, size: int, decay: float) -> tuple[pa.Table, Floats]:
        """Up to `size` rows from each pool, and their weights, which fall with age by `decay`."""
        weights = (1 + self._ages(reservoir)) ** -decay / np.asarray(reservoir["inclusion"])
        rank = weights / uniforms(keys_of(reservoir), f"draw {self.seed} {self.window.start}")
        threshold = self._thresholds(reservoir, rank, size)
        chosen = rank > threshold
        rows, weights = reservoir.filter(chosen), np.maximum(weights, threshold)[chosen]
        # XGBoost's regularisation is tuned to rows of weight 1.
        return rows, weights / min(weights[pool].mean() for pool in self._pools(rows))

    def _ages(self, rows: pa.Table) -> Floats:
        size = self.window.end - self.window.start
        return np.maximum((self.window.end - 1 - event_times(rows)) // size, 0).astype(np.float64)

    def _priority(self, rows: pa.Table) -> Floats:
        return 1 / np.sqrt(1 + self._ages(rows))

    def _luck(self, rows: pa.Table) -> Floats:
        return uniforms(keys_of(rows), f"reservoir {self.seed}")

    def _pools(self, rows: pa.Table) -> Iterator[NDArray[np.bool_]]:
        pools = labels(rows) if self.pool_by_label else np.zeros(rows.num_rows)
        return (pools == pool for pool in np.unique(pools))

    def _thresholds(self, rows: pa.Table, rank: Floats, size: int) -> Floats:
        """For each row, the highest rank in its pool that misses the top `size`, or else 0."""
        thresholds = np.zeros(rows.num_rows)
        for pool in self._pools(rows):
            if pool.sum() > size:
                thresholds[pool] = np.partition(rank[pool], -size - 1)[-size - 1]
        return thresholds
