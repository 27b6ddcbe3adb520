"""Training rows in memory."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import xgboost
from numpy.typing import NDArray

from streamtrain.records.encoding import Encoding, Matrix
from streamtrain.records.keys import Keys, mix, uniforms
from streamtrain.records.tables import labels

SAMPLE_VALUES = 50_000_000
"""The most feature values that the driver takes of a set in order to measure a model on it."""

_PER_ROW = ("features", "labels", "weights", "margins", "groups")


@dataclass(frozen=True)
class TrainingRows:
    features: Matrix
    """NaN is missing."""
    labels: NDArray[np.float32]
    weights: NDArray[np.float32]
    feature_types: tuple[str, ...]
    """For each column "q", a quantity, or "c", a category's code."""
    margins: NDArray[np.float32] | None = None
    """What the trees' output is added to, in place of the intercept."""
    groups: NDArray[np.int32] | None = None

    @classmethod
    def of(cls, rows: pa.Table, encoding: Encoding, weights: NDArray[Any] | None = None) -> Self:
        weights = np.asarray(np.ones(len(rows)) if weights is None else weights, np.float32)
        return cls(encoding.encode_table(rows), labels(rows), weights, encoding.feature_types)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: NDArray[Any] | slice) -> Self:
        return replace(self, **{name: column[chosen] for name, column in self._columns().items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = parts[0]._columns()
        for name in columns:
            columns[name] = np.concatenate([getattr(part, name) for part in parts])
        return replace(parts[0], **columns)

    def keys(self) -> Keys:
        """A hash of each row's content, or of its group, so that no sample depends on the order."""
        if self.groups is not None:
            return mix(self.groups.astype(np.uint64), 0)
        bits = np.ascontiguousarray(self.features).view(np.uint32)
        odd_numbers = mix(np.arange(bits.shape[1], dtype=np.uint64), 1) | np.uint64(1)
        return mix(
            np.einsum("ij,j->i", bits, odd_numbers), self.labels.view(np.uint32).astype("u8")
        )

    def fingerprint(self) -> list[str]:
        columns = (self.features, self.labels, self.weights)
        return [hashlib.sha256(np.ascontiguousarray(c).data).hexdigest() for c in columns]

    def collect(self) -> Self:
        return self

    def sample(self) -> Self:
        share = SAMPLE_VALUES / max(self.features.size, 1)
        return self if share >= 1 else self.split(share, seed=-1)[0]

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        is_first = uniforms(self.keys(), f"split {seed}") < share
        return self[is_first], self[~is_first]

    def by_group(self) -> Self:
        return self if self.groups is None else self[np.argsort(self.groups, kind="stable")]

    def matrix(self, threads: int = 1) -> xgboost.DMatrix:
        """Never a QuantileDMatrix, which would take a parent's margins from binned values."""
        rows = self.by_group()
        weights = rows.weights
        if rows.groups is not None:
            weights = weights[np.unique(rows.groups, return_index=True)[1]]
        return xgboost.DMatrix(
            rows.features,
            rows.labels,
            weight=weights,
            base_margin=rows.margins,
            qid=rows.groups,
            feature_types=list(self.feature_types),
            enable_categorical=True,
            nthread=threads,
        )

    def predicted_by(self, booster: xgboost.Booster, kind: str = "value") -> NDArray[np.float32]:
        found = booster.inplace_predict(self.features, predict_type=kind, base_margin=self.margins)
        return np.asarray(found, np.float32)

    def _columns(self) -> dict[str, Any]:
        return {name: column for name in _PER_ROW if (column := getattr(self, name)) is not None}
