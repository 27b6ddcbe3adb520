"""One loaded version: its parser, its scores, its decision and its reasons."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np
import structlog

from connectors.errors import StreamtrainError
from streamtrain.boosting.model import Model, Scores
from streamtrain.config.decision import DecisionSettings
from streamtrain.decisions.contract import Decider, Payments, Ruling, decide
from streamtrain.decisions.flagging import threshold_of
from streamtrain.decisions.model import ModelDecider
from streamtrain.decisions.review import ReviewDecider
from streamtrain.decisions.review_budget import ReviewBudget
from streamtrain.errors import RecordRejected
from streamtrain.features.derived import DerivedFields
from streamtrain.records.aggregates import KeyFields
from streamtrain.records.encoding import Matrix
from streamtrain.records.envelopes import envelope_of, unwrap
from streamtrain.records.field_lists import kept_columns, numeric_fields
from streamtrain.records.fields import as_object
from streamtrain.records.json_text import decode_json, encode_json
from streamtrain.records.parser import FeatureValues, RecordParser
from streamtrain.records.reasons import missing_required
from streamtrain.records.schema import Schema
from streamtrain.records.schema_variants import scoring_schema_of
from streamtrain.records.times import iso, now
from streamtrain.serving.http.messages import HttpError, Reply
from streamtrain.serving.scoring.columns import (
    NO_COLUMNS,
    Asked,
    RequestColumns,
    ServedState,
    answers_to,
)
from streamtrain.serving.scoring.controls import Case, InForce
from streamtrain.serving.scoring.forest import CompileError
from streamtrain.serving.scoring.onnx_scorer import OnnxScorer
from streamtrain.store.activity import ActivityLayout
from streamtrain.store.commits.entries import Version

FEW_ROWS = 64
"""Past this many, XGBoost's lower cost for each row makes up for its cost for each call."""

_EXPLAINED_AT_A_TIME = 32

log = structlog.get_logger()


MAX_EXPLAINED_ROWS = 1000
"""Exact contributions take milliseconds for each row."""


def check_rows(rows: int, max_rows: int, explain: bool) -> None:
    if rows > max_rows:
        raise HttpError(413, f"{rows:,} rows are over serving.max_rows, {max_rows:,}: send fewer")
    if explain and rows > MAX_EXPLAINED_ROWS:
        raise HttpError(
            413, f"at most {MAX_EXPLAINED_ROWS:,} rows are explained at once: send fewer"
        )


class Pending(NamedTuple):
    """What a row's decision needs, besides its score."""

    amount: float = math.nan
    id: str | None = None
    time: int = 0
    case: Case | None = None
    lacked: tuple[str, ...] = ()
    """The entities whose history the online store did not give."""


class _ParsedRecord(NamedTuple):
    """A record that has been parsed, and waits for its activity."""

    features: FeatureValues
    pending: Pending
    for_the_model: Asked
    for_the_rules: Asked


@dataclass(slots=True)
class Result:
    version: int
    payments: Sequence[Pending]
    scores: Scores
    rulings: Sequence[Ruling] | None
    """None if nothing decides."""
    contributions: Scores | None
    """To the margin, by row and feature (and class), with the bias as a last feature."""
    missing: Mapping[str, int] | None = None
    """How many of the rows lack each feature, if any does."""

    def part(self, start: int, end: int) -> "Result":
        rulings = None if self.rulings is None else self.rulings[start:end]
        return Result(self.version, self.payments[start:end], self.scores[start:end], rulings, None)


@dataclass(slots=True)
class Query:
    """A request in either protocol, once it has been read."""

    features: Matrix
    payments: list[Pending]
    explain: bool
    render: Callable[[Result], Reply]


class _EveryColumn(NamedTuple):
    layout: ActivityLayout | None
    parser: RecordParser
    names: tuple[str, ...]
    columns: RequestColumns


class Scorer:
    """Reads the version's own features, from records that are as the config's `reader` says."""

    def __init__(
        self,
        version: Version,
        model: Model,
        decision: DecisionSettings,
        reader: Schema,
        served: ServedState,
        in_force: InForce,
        budget: ReviewBudget | None,
        logs_decisions: bool = False,
    ) -> None:
        self._in_force = in_force
        self._budget = budget
        self.version, self.encoding, self._model = version, model.encoding, model
        self.threshold, self.decision = threshold_of(decision, model), decision
        self._has_flags = self.threshold is not None or decision.costs is not None
        schema = scoring_schema_of(model.encoding.schema, reader)
        if decision.gives_chances:
            needs_id = reader.id if decision.let_through else None
            schema = msgspec.structs.replace(
                schema, amount=schema.amount or reader.amount, currency=reader.currency, id=needs_id
            )
        if logs_decisions:
            schema = msgspec.structs.replace(schema, optional_id=reader.id)
        self.schema, self.logs_decisions = schema, logs_decisions
        self._parser, self._served, self._reader = RecordParser(schema), served, reader
        own = model.encoding.schema
        self._fill_derived = DerivedFields(schema).for_requests()
        self._columns = served.columns_for(own.remembered, own, schema) if own.remembered else None
        self._is_plain = not (
            own.remembered or own.derived or decision.gives_chances or logs_decisions
        )
        self._kept, self._numeric = kept_columns(schema), numeric_fields(schema)
        self._required = [at for at, name in enumerate(schema.features) if name in schema.required]
        self._codes = {
            self.encoding.schema.features.index(name): np.array(
                [*sorted((field.codes | field.erased).values()), -1]
            )
            for name, field in self.encoding.categories.items()
        }
        self._all_activity: _EveryColumn | None = None
        self._fast: OnnxScorer | None = None
        try:
            self._fast = OnnxScorer(model)
        except CompileError as error:
            reason = str(error)
            log.warning("scoring with XGBoost, more slowly", version=version.number, reason=reason)

    @property
    def is_fast(self) -> bool:
        return self._fast is not None

    @property
    def has_actions(self) -> bool:
        return self._has_flags or self._in_force.controls is not None

    @property
    def further_fields(self) -> tuple[str, ...]:
        """Those that only derived fields, lists and rules read."""
        controls = self._in_force.controls
        names = dict.fromkeys((*self._kept, *(controls.columns if controls else ())))
        return tuple(name for name in names if name not in self.schema.columns)

    @property
    def reads_the_time(self) -> bool:
        controls = self._in_force.controls
        return self.schema.needs_time or bool(controls and controls.reads_the_time)

    @property
    def reads_exact_values(self) -> bool:
        return bool(self.schema.derived or self._in_force.controls)

    def encode_one(self, record: object) -> tuple[Matrix, list[Pending]]:
        return self._encoded([self._read(record)])

    def encode(self, records: Iterable[object]) -> tuple[Matrix, list[Pending]]:
        rows = []
        for position, record in enumerate(records):
            try:
                rows.append(self._read(record))
            except RecordRejected as rejection:
                raise RecordRejected(f"record {position}: {rejection}") from None
        return self._encoded(rows)

    def activity_of(self, records: Iterable[object]) -> list[dict[str, object]]:
        """What `?columns=true` adds to each answer.

        That is every activity column of the config's entities, whether or not the version takes
        it, and from a server that is behind, the moment that they were read at.
        """
        if not self._reader.entities:
            return [{"columns": {}} for _ in records]
        return [self._activity_of(record) for record in records]

    def _activity_of(self, record: object) -> dict[str, object]:
        reader = self._served.activity.reader
        layout = reader.layout if reader else None
        if self._all_activity is None or self._all_activity.layout is not layout:
            self._all_activity = self._every_column(layout)
        _, parser, names, columns = self._all_activity
        request = parser.request(self._opened(record))
        [answer] = answers_to([columns(request)])
        row = np.array(answer.values, np.float32).tolist()
        fields: dict[str, object] = {"columns": dict(zip(names, row, strict=True))}
        if answer.lacked:
            fields["lacked"] = self._names_of(answer.lacked)
        if reader and (as_of := reader.as_of(request.time, reader.layout.lag)):
            fields["activity_as_of"] = iso(as_of.slowest)
        return fields

    def _every_column(self, layout: ActivityLayout | None) -> _EveryColumn:
        reader = self._served.as_trained(self._reader)
        schema = msgspec.structs.replace(
            self.schema,
            entities=reader.entities,
            amount=reader.amount,
            currency=reader.currency,
            optional_id=reader.id,
        )
        try:
            columns = self._served.columns_for([*reader.activity], reader, schema)
        except StreamtrainError as error:
            raise HttpError(503, str(error)) from None
        return _EveryColumn(layout, RecordParser(schema), tuple(reader.activity), columns)

    def _opened(self, record: object) -> object:
        if self.schema.envelope != "none" and envelope_of(as_object(record) or {}) != "none":
            return decode_json(unwrap(encode_json(record), self.schema.envelope).row or b"null")
        return record

    def _read(self, record: object) -> _ParsedRecord:
        record, controls = self._opened(record), self._in_force.controls
        if self._is_plain:
            features = self._parser.features(record)
            case, for_the_rules = controls.read(record) if controls else (None, NO_COLUMNS)
            return _ParsedRecord(features, Pending(case=case), NO_COLUMNS, for_the_rules)
        request = self._parser.request(record)
        case, for_the_rules = controls.read(record) if controls else (None, NO_COLUMNS)
        self._fill_derived(request)
        for_the_model = self._columns(request) if self._columns else NO_COLUMNS
        pending = Pending(request.amount, request.id, request.time, case)
        return _ParsedRecord(request.features, pending, for_the_model, for_the_rules)

    def _encoded(self, read: Sequence[_ParsedRecord]) -> tuple[Matrix, list[Pending]]:
        answers = iter(answers_to([asked for each in read for asked in each[2:]]))
        rows, payments = [], []
        for features, pending, _, _ in read:
            own, ruled = next(answers), next(answers)
            rows.append(features + own.values)
            if pending.case and ruled.values:
                pending = pending._replace(case=pending.case.with_activity(ruled))
            if own.lacked or ruled.lacked:
                pending = pending._replace(lacked=self._names_of(own.lacked + ruled.lacked))
            payments.append(pending)
        return self.encoding.encode_values(rows), payments

    def _names_of(self, keys: Sequence[KeyFields]) -> tuple[str, ...]:
        entities = (*self.schema.entities, *self._reader.entities)
        names = {entity.fields: entity.name for entity in entities}
        return tuple(sorted({f"activity.{names.get(key, key[0])}" for key in keys}))

    def from_matrix(
        self, features: Matrix, cells: Callable[[], list[Any]]
    ) -> tuple[Matrix, list[Pending]]:
        """A code that this version has not given out is missing. A matrix has no id.

        `cells` gives its values as they were sent, which rules read.
        """
        controls = self._in_force.controls
        own = self.schema.key_fields or (self.schema.derived and self.schema.columns)
        read = controls.columns if controls else ()
        texts = [name for name in read if name not in self._numeric]
        if fields := own or texts or self.further_fields:
            raise RecordRejected(
                f"a decision needs {fields[0]}, which one tensor of numbers cannot hold: "
                "send an input for each field"
            )
        for column in self._required:
            if np.isnan(features[:, column]).any():
                raise missing_required(self.schema.features[column])
        payments = [Pending()] * len(features)
        if self.decision.gives_chances or controls:
            payments = self._pending(features, cells())
        self.encoding.without_missing(features)
        for column, known in self._codes.items():
            codes = features[:, column]
            nearest = known[np.searchsorted(known[:-1], codes)]
            codes[(nearest != codes) | (codes < 0)] = np.nan
        return features, payments

    def _pending(self, features: Matrix, cells: list[Any]) -> list[Pending]:
        names, time = self.schema.features, now()
        amounts = [math.nan] * len(features)
        if self.schema.amount in names:
            amounts = features[:, names.index(self.schema.amount)].tolist()
        rows = (cells[at : at + len(names)] for at in range(0, len(cells), len(names)))
        cases = (self._in_force.case(dict(zip(names, row, strict=True))) for row in rows)
        return [
            Pending(amount, None, time, case) for amount, case in zip(amounts, cases, strict=True)
        ]

    def score(self, features: Matrix) -> Scores:
        if self._fast and len(features) <= FEW_ROWS:
            return self._fast.score(features)
        return self._model.score(features)

    def result(
        self,
        features: Matrix,
        payments: list[Pending],
        explain: bool,
        on_progress: Callable[[], None] = lambda: None,
    ) -> Result:
        """`on_progress` is called while it explains, and may raise to stop that."""
        rows, is_missing, missing = len(features), np.isnan(features), None
        if is_missing.any():
            names, columns = self.encoding.schema.features, is_missing.nonzero()[1].tolist()
            missing = Counter(map(names.__getitem__, columns))
        # XGBoost loses the shape of its output when it is given no row.
        features = features if rows else np.zeros((1, features.shape[1]), np.float32)
        scores = self.score(features)[:rows]
        is_decided = self._has_flags or any(payment.case for payment in payments)
        return Result(
            self.version.number,
            payments,
            scores,
            self._rulings(scores, payments) if is_decided else None,
            self._explain(features, on_progress)[:rows] if explain else None,
            missing,
        )

    def _explain(self, features: Matrix, on_progress: Callable[[], None]) -> Scores:
        parts = []
        for start in range(0, len(features), _EXPLAINED_AT_A_TIME):
            on_progress()
            parts.append(self._model.contributions(features[start : start + _EXPLAINED_AT_A_TIME]))
        return np.concatenate(parts)

    def _rulings(self, scores: Scores, pending: list[Pending]) -> list[Ruling]:
        last: list[Decider] = [ModelDecider(self.decision, self._served.secret)]
        if self.decision.review:
            last.insert(0, ReviewDecider(self.decision, self._in_force.review_bars, self._budget))
        rulings: list[Ruling] = []
        # The lists and rules may have changed while a batch was being read.
        for controls, run in groupby(pending, lambda each: each.case and each.case.controls):
            amounts, ids, times, cases, _ = zip(*run, strict=True)
            payments = Payments(
                ids=ids,
                times=[case.time for case in cases] if controls else times,
                sent_at=[now()] * len(ids),
                amounts=amounts,
                scores=scores[len(rulings) : len(rulings) + len(ids)],
                thresholds=self.threshold,
                fields=[case.fields if case else {} for case in cases],
            )
            rulings += decide([*controls.deciders, *last] if controls else last, payments)
        return rulings
