"""Works out declared aggregates' `where` and `of` for each event, once, as it joins the log."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamtrain.expressions.definition import Expression
from streamtrain.records.aggregates import Measure
from streamtrain.records.fields import Fields
from streamtrain.records.hashing import NO_KEY, KeyHasher
from streamtrain.records.kept_fields import key_value
from streamtrain.records.kept_rows import each_distinct, have_kept, kept_fields_of
from streamtrain.records.schema import Schema
from streamtrain.records.tables import Floats, event_times
from streamtrain.records.values import FLOAT32_MAX
from streamtrain.store.activity import History

# A double holds so many bits of a hash exactly.
_HASH_BITS = 52
_FAILED = math.inf
"""Stands for an error while a table is worked out. No value is infinite."""

_Evaluate = Callable[[Fields, int], object]


class MeasuredEvents(NamedTuple):
    values: Floats
    """A column for each measure. NaN where an event does not count."""
    history: History


def measured(
    rows: pa.Table, names: Sequence[str], schema: Schema, hasher: KeyHasher
) -> MeasuredEvents:
    """`schema` is the one that the rows were parsed by."""
    by_name = {measure.name: measure for measure in schema.measures}
    values, lacking_until, errors = np.full((len(rows), len(names)), np.nan), {}, {}
    if not (names and rows):
        return MeasuredEvents(values, History())
    records, times = kept_fields_of(rows, schema.measured_fields), event_times(rows)
    for column, name in zip(values.T, names, strict=True):
        column[:] = _values(by_name[name], records, times.tolist(), schema, hasher)
        is_lacking = np.zeros(len(rows), bool)
        for field in by_name[name].fields:
            is_lacking |= ~have_kept(rows, field)
        if is_lacking.any():
            lacking_until[name] = int(times[is_lacking].max())
        if failed := int((column[~is_lacking] == _FAILED).sum()):
            errors[name] = failed
        column[is_lacking | (column == _FAILED)] = np.nan
    return MeasuredEvents(values, History(lacking_until=lacking_until, errors=errors))


def _values(
    measure: Measure, records: Sequence[Fields], times: list[int], schema: Schema, hasher: KeyHasher
) -> list[float]:
    if not (measure.where or measure.of):
        return [1.0] * len(records)
    from streamtrain.expressions.program import Failure

    where, of = _compiled(measure, schema)

    def value_of(fields: Fields, time: int = 0) -> float:
        result = where(fields, time) if where else True
        if result is True:
            result = of(fields, time) if of else 1.0
        elif not isinstance(result, Failure):
            return math.nan if result is False else _FAILED
        if isinstance(result, Failure):
            return math.nan if result.is_for_a_missing_field else _FAILED
        return _hashed(result, hasher) if measure.is_hashed else _as_a_number(result)

    inputs = (each for own in (measure.where, measure.of) if own for each in own.all_inputs)
    # A feature that is a time is read as the seconds before its event.
    if any(kind in ("event", "feature") for _, kind in inputs):
        return list(map(value_of, records, times))
    return each_distinct(records, measure.fields, value_of)


def _as_a_number(result: object) -> float:
    if isinstance(result, timedelta):
        return result.total_seconds()
    if result is None:
        return math.nan
    is_a_number = isinstance(result, int | float) and abs(result) <= FLOAT32_MAX
    return float(result) if is_a_number else _FAILED  # type: ignore[arg-type]


def _hashed(result: object, hasher: KeyHasher) -> float:
    """Values are told apart as keys are: in one spelling, and without words for "none"."""
    if isinstance(result, list | dict):
        return _FAILED
    text = key_value(result) if isinstance(result, str | int | float | None) else str(result)
    hashed = hasher.of_key([text])
    return math.nan if hashed == NO_KEY else float(hashed >> (64 - _HASH_BITS))


@lru_cache(maxsize=256)
def _compiled(measure: Measure, schema: Schema) -> tuple[_Evaluate | None, _Evaluate | None]:
    # Only a config with an expression should pay for these imports.
    from streamtrain.expressions.compiler import condition_tree, number_tree, value_tree
    from streamtrain.records.evaluation import Evaluator

    def evaluator(
        expression: Expression | None, tree_of: Callable[..., object]
    ) -> _Evaluate | None:
        if expression is None:
            return None
        results = Evaluator([tree_of(expression)], schema).results  # type: ignore[list-item]
        return lambda fields, time: results(fields, time)[0]

    of = evaluator(measure.of, value_tree if measure.is_hashed else number_tree)
    return evaluator(measure.where, condition_tree), of
