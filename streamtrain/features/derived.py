"""Derived fields: the value of each one's expression, for a table of rows or for one request."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamtrain.expressions.definition import record_fields
from streamtrain.records import values
from streamtrain.records.derived import Derived
from streamtrain.records.fields import Fields
from streamtrain.records.kept_rows import kept_fields_of
from streamtrain.records.parser import ParsedRequest
from streamtrain.records.schema import Schema
from streamtrain.records.tables import event_times
from streamtrain.records.times import MINUTE

_QUARTER = 15 * MINUTE
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_ValueOf = Callable[[Fields, int], float | str | None]
"""It takes a record's kept fields and its time."""


@dataclass(frozen=True)
class DerivedFields:
    schema: Schema

    def __call__(self, rows: pa.Table) -> dict[str, object]:
        """Those that the rows lack."""
        present = rows.schema.field("features").type.names
        lacking = [each for each in self.schema.derived if each.stored_name not in present]
        if not lacking:
            return {}
        names = record_fields(tuple(each for derived in lacking for each in derived.inputs))
        records, times = kept_fields_of(rows, names), event_times(rows)
        return {each.stored_name: self._column(each, records, times) for each in lacking}

    def _column(
        self, derived: Derived, records: Sequence[Fields], times: NDArray[np.int64]
    ) -> pa.Array:
        from streamtrain.expressions.compiler import is_of_the_hour

        value_of, kind = (
            _compiled(derived, self.schema),
            pa.string() if derived.is_category else pa.float32(),
        )
        if not (derived.is_typed and is_of_the_hour(derived.definition)):
            return pa.array(map(value_of, records, times.tolist()), kind)
        quarters, places = np.unique(times - times % _QUARTER, return_inverse=True)
        return pa.array([value_of({}, time) for time in quarters.tolist()], kind).take(places)

    def for_requests(self) -> Callable[[ParsedRequest], None]:
        """Gives what puts each value in its place among a request's features.

        Raises ExpressionError for a field that can never be worked out, so that none is served.
        """
        if self.schema.derived:
            from streamtrain.expressions.syntax import parse

            for derived in self.schema.derived:
                parse(derived.expression)
        places = [
            (self.schema.features.index(derived.name), _compiled(derived, self.schema))
            for derived in self.schema.derived
        ]

        def fill(request: ParsedRequest) -> None:
            for at, value_of in places:
                request.features[at] = value_of(request.kept, request.time)

        return fill


@lru_cache(maxsize=256)
def _compiled(derived: Derived, schema: Schema) -> _ValueOf:
    # Only a config with an expression should pay for these imports.
    from streamtrain.expressions.compiler import value_tree
    from streamtrain.records.evaluation import Evaluator
    from streamtrain.records.untyped_values import UntypedEvaluator

    is_category = derived.is_category
    if not derived.is_typed:
        untyped = UntypedEvaluator(derived.expression, derived.inputs, schema, is_a_rule=False)
        return lambda fields, time: _as_a_feature(untyped.result(fields, time, {}), is_category)
    typed = Evaluator([value_tree(derived.definition)], schema)
    return lambda fields, time: _as_a_feature(typed.results(fields, time)[0], is_category)


def _as_a_feature(result: object, is_category: bool) -> float | str | None:
    """Missing where CEL has an error, as it does for a field that is not there."""
    if isinstance(result, datetime):
        result -= _EPOCH
    if isinstance(result, timedelta):
        result = result.total_seconds()
    value = values.as_kind(result, is_category)
    return math.nan if value is None and not is_category else value
