"""What a record says of whether its payment went through, in CEL or as the served action."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streamtrain.errors import RecordRejected
from streamtrain.expressions.definition import record_fields
from streamtrain.records.fields import Fields
from streamtrain.records.json_text import shown
from streamtrain.records.kept_rows import each_distinct, kept_fields_of
from streamtrain.records.outcome_sources import NOT_TOLD, REPORTED_OUTCOME, SERVED_ACTION
from streamtrain.records.schema import Schema
from streamtrain.records.tables import with_column
from streamtrain.records.values import is_blank

if TYPE_CHECKING:
    from streamtrain.records.evaluation import Evaluator

_GOES_THROUGH = {"allow": True, "challenge": True, "review": True, "block": False}

_Verdict = bool | RecordRejected | None
"""None if the record does not say."""


def with_outcomes(rows: pa.Table, schema: Schema) -> tuple[pa.Table, dict[int, RecordRejected]]:
    """Sets `observed` and `outcome_source`. It also gives the rows that cannot be read, by place.

    The parser has read an `outcome_observed` that is a field already.
    """
    observed = np.asarray(rows["observed"]).copy()
    sources = np.asarray(rows["outcome_source"]).copy()
    readers = []
    if schema.outcome_test:
        readers.append((REPORTED_OUTCOME, record_fields(schema.outcome_test.inputs), _by_test))
    if schema.served_action:
        readers.append((SERVED_ACTION, (schema.served_action,), _by_action))
    rejections: dict[int, RecordRejected] = {}
    for source, names, read in readers:
        records = kept_fields_of(rows, names)
        verdicts = each_distinct(records, names, lambda fields, read=read: read(fields, schema))  # type: ignore[misc]
        rejections |= {at: v for at, v in enumerate(verdicts) if isinstance(v, RecordRejected)}
        is_told = np.array([type(verdict) is bool for verdict in verdicts], bool)
        is_told &= sources == NOT_TOLD
        observed[is_told] = np.array([verdict is True for verdict in verdicts], bool)[is_told]
        sources[is_told] = source
    rows = with_column(with_column(rows, "observed", observed), "outcome_source", sources)
    return rows, rejections


def _by_test(fields: Fields, schema: Schema) -> _Verdict:
    from streamtrain.expressions.program import Failure

    [result] = _evaluator(schema).results(fields, 0)
    if isinstance(result, bool):
        return result
    if isinstance(result, Failure) and result.is_for_a_missing_field:
        return None
    return RecordRejected("outcome_observed: it is neither true nor false for this record")


def _by_action(fields: Fields, schema: Schema) -> _Verdict:
    action = fields.get(schema.served_action or "")
    if is_blank(action):
        return None
    if (verdict := _GOES_THROUGH.get(str(action).strip().lower())) is None:
        problem = f"is none of {', '.join(_GOES_THROUGH)}"
        name = schema.served_action
        return RecordRejected(f"{name}: {shown(action)} {problem}", f"{name} {problem}")
    return verdict


@lru_cache(maxsize=64)
def _evaluator(schema: Schema) -> "Evaluator":
    # Only a config with an expression should pay for these imports.
    from streamtrain.expressions.compiler import condition_tree
    from streamtrain.records.evaluation import Evaluator

    assert schema.outcome_test is not None
    return Evaluator([condition_tree(schema.outcome_test)], schema)
