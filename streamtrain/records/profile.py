"""How features and scores were spread on recent traffic when a version was trained."""

from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamtrain.records.encoding import Encoding, Matrix

Column = NDArray[np.float32]

_BINS = 10
_TOP_SHARES = np.geomspace(1e-4, 1, 161)


class Bins(msgspec.Struct, frozen=True):
    """Tenths of a quantity, or a field's commonest codes and the rest. The last bin is missing."""

    edges: list[float]
    is_category: bool
    counts: list[int] = []

    @classmethod
    def of(cls, column: Column, is_category: bool) -> Self:
        present = np.sort(column[~np.isnan(column)])
        if is_category:
            codes, counts = np.unique(present, return_counts=True)
            edges = np.sort(codes[np.argsort(-counts, kind="stable")[:_BINS]])
        elif len(present):
            # A bin ends at its edge, so that a field of mostly zeros tells them from the rest.
            edges = np.unique(present[np.arange(1, _BINS) * len(present) // _BINS])
        else:
            edges = present
        counted = cls(edges.tolist(), is_category).count(column)
        return cls(edges.tolist(), is_category, counted.tolist())

    def count(self, column: Column) -> NDArray[np.int64]:
        edges = np.array(self.edges, np.float32)
        places = np.searchsorted(edges, column)
        if self.is_category:
            places[~np.isin(column, edges)] = len(edges)
        places[np.isnan(column)] = len(edges) + 1
        return np.bincount(places, minlength=len(edges) + 2)


class Profile(msgspec.Struct, frozen=True):
    features: list[Bins]
    score: Bins
    top_scores: list[float]
    """The scores above which lie shares of the traffic from 1 in 10,000 to all of it."""

    @classmethod
    def of(cls, encoding: Encoding, features: Matrix, scores: Column) -> Self:
        # Activity's columns grow as a stream ages, and say nothing of a fault upstream.
        is_category = [name in encoding.categories for name in encoding.schema.as_sent.features]
        single = single_scores(scores)
        return cls(
            list(map(Bins.of, np.ascontiguousarray(features.T[: len(is_category)]), is_category)),
            Bins.of(single, is_category=False),
            np.quantile(single, 1 - _TOP_SHARES).tolist(),
        )

    @property
    def mean_score(self) -> float:
        return float(np.trapezoid(self.top_scores, _TOP_SHARES))

    def threshold_for(self, share: float) -> float:
        return above(float(np.interp(np.log(share), np.log(_TOP_SHARES), self.top_scores)))


def above(score: float) -> float:
    """A threshold just above it, so that a tie there cannot flood the reviewers."""
    return float(np.nextafter(np.float32(score), np.float32("inf")))


def single_scores(scores: Column) -> Column:
    """One score for each row: for multiclass, that of the likeliest class."""
    return scores if scores.ndim == 1 else np.asarray(scores.max(axis=1))
