"""What a window shows as soon as it closes, weeks before its labels: drift and missing values."""

from dataclasses import dataclass, field
from functools import partial, reduce

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.boosting.model import Model
from streamtrain.decisions import review
from streamtrain.decisions.scoring import Scoring
from streamtrain.features.columns import Columns
from streamtrain.features.derived import DerivedFields
from streamtrain.learning.learner import Learner
from streamtrain.records.columns import rates_of
from streamtrain.records.keys import row_keys, uniforms
from streamtrain.records.profile import Bins, single_scores
from streamtrain.records.schema import Schema
from streamtrain.records.tables import features_as, key_columns, with_features
from streamtrain.store.catalog import Catalog, Selection
from streamtrain.store.commits.entries import Window, WindowClosed
from streamtrain.store.commits.log import CommitState
from streamtrain.store.commits.measurements import Drift, Stakes
from streamtrain.store.commits.versions import scored_by

# With fewer rows, chance alone gives a PSI of 0.1.
LEAST_ROWS_FOR_PSI = 100
SCORED_ROWS = 50_000
"""The scores' PSI takes a sample of about so many, since each row needs its activity looked up."""
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class _Counts:
    rows: int
    missing: dict[str, int]
    bins: list[NDArray[np.int64]]
    """Counts by bin for each of the model's features, and then for its score."""
    unpriced: int
    stakes: Stakes = field(default_factory=Stakes)

    def __add__(self, other: "_Counts") -> "_Counts":
        return _Counts(
            self.rows + other.rows,
            {name: count + other.missing[name] for name, count in self.missing.items()},
            [ours + theirs for ours, theirs in zip(self.bins, other.bins, strict=True)],
            self.unpriced + other.unpriced,
            review.added(self.stakes, other.stakes),
        )


def close_window(
    window: Window, catalog: Catalog, learner: Learner, state: CommitState
) -> WindowClosed:
    """Compares the window with the traffic that the version live at its end was trained beside."""
    number = int(scored_by(state.versions.timeline, window.end - 1))
    version = state.versions.kept.get(number)
    model = learner.cache.model(version)
    selections = [Selection(listed, (window.start,)) for listed in catalog.files_in(window.start)]
    config, schema = learner.policy.config, learner.row_schema
    columns = Columns.of(learner.cache.store, state, catalog, config, schema)
    share = SCORED_ROWS / sum(selection.rows for selection in selections)
    is_needed = model and model.encoding.schema.remembered
    scoring = Scoring.by(number, model, config, columns if is_needed else None)
    count = partial(_count, schema, model, scoring, share)
    counts = reduce(_Counts.__add__, learner.workers.each(selections, count))
    drift = msgspec.structs.replace(_drift(counts, model), unpriced=counts.unpriced / counts.rows)
    stakes = review.pooled(state.controls.stakes, counts.stakes, config.decision)
    return WindowClosed(window, version.number if version else None, drift, stakes)


def psi(expected: Bins, counts: NDArray[np.int64]) -> float:
    """The population stability index. Under 0.1 counts as stable, over 0.25 as a shift."""
    before, now = (
        np.maximum(c / c.sum(), _LEAST_SHARE) for c in (np.array(expected.counts), counts)
    )
    return round(float((now - before) @ np.log(now / before)), 5)


def _count(
    schema: Schema, model: Model | None, scoring: Scoring, share: float, rows: pa.Table
) -> _Counts:
    unpriced = 0
    if schema.currency:
        unpriced = int(np.isnan(rates_of(key_columns(rows, [schema.currency])[0], schema)).sum())
    rows = with_features(rows, DerivedFields(schema)(rows)) if schema.derived else rows
    missing = {
        name: pc.sum(column.is_null(nan_is_null=True), min_count=0).as_py()
        for name, column in zip(schema.features, features_as(rows, schema), strict=True)
    }
    if model is None:
        return _Counts(rows.num_rows, missing, [], unpriced)
    sent = msgspec.structs.replace(model.encoding, schema=model.encoding.schema.as_sent)
    features, profile = sent.encode_table(rows), model.profile
    is_scored = uniforms(row_keys(rows), "drift") < share if share < 1 else np.ones(len(rows), bool)
    scores = scoring(rows.filter(is_scored)).scores
    columns = [*np.ascontiguousarray(features.T), single_scores(scores)]
    expected = [*profile.features[: features.shape[1]], profile.score] if profile else []
    bins = map(Bins.count, expected, columns)
    amounts = np.asarray(rows["amount"])[is_scored]
    stakes = review.stakes_of(scoring.config.decision, scores, amounts)
    return _Counts(rows.num_rows, missing, list(bins), unpriced, stakes)


def _drift(counts: _Counts, model: Model | None) -> Drift:
    rows = counts.rows
    missing = {name: count / rows for name, count in counts.missing.items()}
    if model is None or model.profile is None:
        return Drift(rows, missing)
    names, profile = model.encoding.schema.as_sent.features, model.profile
    # An unseen category is encoded as missing.
    unseen = {
        name: float(bins[-1] - counts.missing[name]) / rows
        for name, bins in zip(names, counts.bins, strict=False)
        if name in model.encoding.categories and name in missing
    }
    if rows < LEAST_ROWS_FOR_PSI:
        return Drift(rows, missing, unseen)
    by_feature = dict(zip(names, map(psi, profile.features, counts.bins), strict=False))
    return Drift(rows, missing, unseen, by_feature, psi(profile.score, counts.bins[-1]))
