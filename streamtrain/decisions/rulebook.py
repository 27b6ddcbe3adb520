"""Puts landed rows before the deciders. serving.scoring.controls does so for requests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.boosting.model import Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.contract import Decider, Payments, Ruling, decide, needs_of
from streamtrain.decisions.deciders import control_deciders
from streamtrain.decisions.review import ReviewDecider
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.records.fields import Fields
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times, feature_columns
from streamtrain.records.times import NEVER
from streamtrain.store.commits.controls import Controls


@dataclass(frozen=True)
class Rulebook:
    """Each row meets what was in force when it was sent. Without a budget, a task can take it."""

    controls: Controls
    schema: Schema
    secret: bytes
    budget: ReviewBudget | None = None
    """For one who gives it every row, in order of time."""

    @classmethod
    def of(
        cls, controls: Controls, schema: Schema, secret: bytes, budget: ReviewBudget | None = None
    ) -> Self | None:
        is_needed = controls.rule_sets or controls.listings or controls.bars or budget
        return cls(controls, schema, secret, budget) if is_needed else None

    def changed_between(
        self, times: NDArray[np.int64], later: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Whether a rule or a list in force at each time may have ended by the later one."""
        rule_sets, listings = self.controls.rule_sets, self.controls.listings
        ends = np.sort(
            [*(each.since for each in rule_sets[1:]), *(each.until for each in listings)]
        )
        first = min((each.since for each in (*rule_sets, *listings)), default=NEVER)  # type: ignore[attr-defined]
        has_ended = np.searchsorted(ends, times, "right") < np.searchsorted(ends, later, "right")
        return np.asarray(has_ended & (times >= first))

    def rulings(
        self, rows: pa.Table, scores: Scores, thresholds: Any, decision: DecisionSettings
    ) -> Sequence[Ruling] | None:
        """Of all that comes before the model's own flag, or None if nothing did.

        The rows must have every activity column.
        """
        if not len(rows) or scores.ndim > 1:
            return None
        sent_at = np.asarray(rows["sent_at"])
        span = (int(sent_at.min()), int(sent_at.max()))
        deciders = control_deciders(self.controls, self.schema, self.secret, *span)
        if decision.review:
            deciders.append(ReviewDecider(decision, self.controls.bars, self.budget))
        if not deciders:
            return None
        return decide(deciders, payments_of(rows, scores, thresholds, deciders))


def payments_of(
    rows: pa.Table, scores: Scores, thresholds: Any, deciders: Sequence[Decider]
) -> Payments:
    times = event_times(rows).tolist()
    return Payments(
        ids=rows["id"].to_pylist(),
        times=times,
        sent_at=rows["sent_at"].to_pylist() if "sent_at" in rows.column_names else times,
        amounts=np.asarray(rows["amount"]),
        scores=scores,
        thresholds=thresholds,
        fields=_fields(rows, deciders),
    )


def _fields(rows: pa.Table, deciders: Sequence[Decider]) -> Sequence[Fields]:
    names, figures = needs_of(deciders)
    if not (names or figures):
        return [{}] * len(rows)
    records, columns = kept_fields_of(rows, names), feature_columns(rows)
    for stored in filter(columns.__contains__, (figure.stored_name for figure in figures)):
        for record, value in zip(records, columns[stored].to_pylist(), strict=True):
            record[stored] = math.nan if value is None else value
    return records
