"""The parser's short cut for typed columns. It takes only what the parser would take as it is."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamtrain.config.decision import LEAST_CHANCE
from streamtrain.records import times
from streamtrain.records.field_lists import kept_columns, numeric_fields, telling_fields
from streamtrain.records.json_text import encode_json
from streamtrain.records.outcome_sources import REPORTED_OUTCOME
from streamtrain.records.parser import RecordParser, label_reader, label_time_reader, time_reader
from streamtrain.records.periods import COARSE_UNITS
from streamtrain.records.schema import Schema
from streamtrain.records.tables import TIME, table_schema, with_column
from streamtrain.records.values import (
    FLOAT32_MAX,
    MAX_TEXT_LENGTH,
    MAY_BE_UNTIDY,
    parse_binary_label,
    parse_category,
)

Mask = NDArray[np.bool_]

_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_ISO_SECONDS = rf"{_ISO_TIME}:\d\d"


class _NotPlain(Exception):
    """A whole column is of a type that needs the parser."""


def plain_table(batch: pa.RecordBatch, schema: Schema, wall_clock: int) -> pa.Table | None:
    """The batch as records, or None if any value needs the parser to read or reject it."""
    table, is_odd = plain_part(batch, schema, wall_clock)
    if is_odd.any():
        return None
    if not schema.kept_fields:
        return table
    kept = _kept_texts(batch, schema)
    return None if kept is None else with_column(table, "record", kept)


def _kept_texts(batch: pa.RecordBatch, schema: Schema) -> pa.Array | None:
    """The parser's, worked out once for each distinct set of the kept fields' values."""
    names = list(kept_columns(schema))
    if not set(batch.schema.names).issuperset(names):
        return None
    combinations = np.zeros(len(batch), np.int64)
    for name in names:
        if pa.types.is_nested(batch[name].type) or pa.types.is_null(batch[name].type):
            return None
        coded = pc.dictionary_encode(batch[name], null_encoding="encode")
        combined = combinations * (len(coded.dictionary) + 1) + np.asarray(
            coded.indices.fill_null(len(coded.dictionary))
        )
        combinations = np.unique(combined, return_inverse=True)[1]
    examples = batch.select(names).take(np.unique(combinations, return_index=True)[1])
    texts = map(RecordParser(schema).kept_text, map(encode_json, examples.to_pylist()))
    return pa.array(texts, pa.binary()).take(combinations)


def plain_part(batch: pa.RecordBatch, schema: Schema, wall_clock: int) -> tuple[pa.Table, Mask]:
    """The rows that need no parser, as records with no kept fields, and which are left for it."""
    is_odd = np.zeros(len(batch), bool)
    present = set(batch.schema.names)

    def read(name: str | None, convert: Callable[[pa.Array, Mask], pa.Array]) -> pa.Array:
        is_there = name is not None and name in present
        return convert(batch[name] if is_there else pa.nulls(len(batch)), is_odd)

    def read_times(column: pa.Array, is_odd: Mask) -> pa.Array:
        return _times(column, is_odd, schema, wall_clock)

    def read_label_times(column: pa.Array, is_odd: Mask) -> pa.Array:
        return _label_times(column, is_odd, schema, wall_clock)

    def read_labels(column: pa.Array, is_odd: Mask) -> pa.Array:
        if schema.task == "regression":
            return _numbers(column, is_odd)
        return _numbers(_by_value(column, is_odd, label_reader(schema), pa.float64()), is_odd)

    @cache
    def instants() -> pa.Array:
        if len(names := schema.time_fields) > 1:
            parts = [read(name, _texts) for name in names]
            _require(not schema.is_request or len({part.null_count for part in parts}) == 1)
            found = read_times(pc.binary_join_element_wise(*parts, " "), is_odd)
        else:
            found = read(names[0], read_times) if names else no_times
        return found.fill_null(pa.scalar(wall_clock, TIME)) if schema.is_request else found

    def read_quantities(column: pa.Array, is_odd: Mask) -> pa.Array:
        if not pa.types.is_timestamp(column.type):
            return _numbers(column, is_odd)
        then = _times(column, is_odd, schema, times.NEVER)
        before = pc.subtract(instants().cast(pa.int64()), then.cast(pa.int64()))
        return pa.array((np.asarray(before, float) / 1e6).astype(np.float32))

    def read_amounts(column: pa.Array, is_odd: Mask) -> pa.Array:
        amounts = _numbers(column, is_odd)
        if not schema.currency:
            return amounts
        exact = np.asarray(column.cast(pa.float64(), safe=False))
        codes = read(schema.currency, _categories)
        whole_units = exact / _by_currency(codes, schema.subunits, 1)
        return _numbers(pa.array(whole_units * rates_of(codes, schema)), is_odd)

    def feature(name: str) -> pa.Array:
        if name in schema.categorical:
            return read(name if name in sent else None, _categories)
        convert = read_amounts if name == schema.amount else read_quantities
        return read(name if name in sent else None, convert)

    sent, no_times = set(schema.sent_features), pa.array(np.zeros(len(batch), "M8[us]"), TIME)
    scores = _probabilities if schema.task == "binary" else _numbers
    try:
        features = [feature(name) for name in schema.features]
        for name in schema.required:
            column = read(name, _numbers if name in numeric_fields(schema) else _categories)
            is_odd |= np.asarray(column.is_null(nan_is_null=True))
        observed = read(
            schema.outcome_observed, partial(_by_value, read=parse_binary_label, kind=pa.float64())
        )
        columns = {
            "time": instants() if schema.needs_time else no_times,
            "id": read(schema.id or schema.optional_id, _texts),
            "label": read(schema.label, read_labels),
            "features": pa.StructArray.from_arrays(features, schema.features),
            "label_time": read(schema.label_time, read_label_times),
            "observed": pc.not_equal(observed, 0).fill_null(True),
            "served_score": read(schema.served_score, scores),
            "amount": read(schema.amount, read_amounts),
            "pass_chance": read(schema.pass_chance, _chances),
            "served_version": read(schema.served_version, _numbers),
            "incumbent_score": read(schema.incumbent_score, _numbers),
            "record": pa.nulls(len(batch), pa.binary()),
            "outcome_source": ~np.isnan(np.asarray(observed, float)) * np.uint8(REPORTED_OUTCOME),
        }
        if fields := schema.key_fields:
            columns["keys"] = pa.StructArray.from_arrays(
                [read(n, _categories) for n in fields], fields
            )
        for name in ("time", "id") if schema.id else ("time",):
            is_odd |= np.asarray(columns[name].is_null())
    except _NotPlain:
        return table_schema(schema).empty_table(), np.ones(len(batch), bool)
    table = pa.table(columns, table_schema(schema))
    return table.filter(~is_odd) if is_odd.any() else table, is_odd


def has_a_feature(batch: pa.RecordBatch, schema: Schema) -> NDArray[np.bool_]:
    """Columns cannot tell a null feature from an absent one, and a record needs one present."""
    found = np.zeros(len(batch), bool)
    for name in telling_fields(schema):
        if name in batch.schema.names and not found.all():
            found |= np.asarray(batch[name].is_valid())
    return found


def rates_of(currencies: pa.Array | pa.ChunkedArray, schema: Schema) -> NDArray[np.float64]:
    """NaN for a currency that has none."""
    return _by_currency(currencies, schema.rates, np.nan)


def _by_currency(
    currencies: pa.Array | pa.ChunkedArray, listed: Iterable[tuple[str, float]], default: float
) -> NDArray[np.float64]:
    numbers, codes = dict(listed), currencies.fill_null("")
    distinct = codes.unique()
    found = [numbers.get(code.upper(), default) for code in distinct.to_pylist()]
    return np.asarray(np.array(found, float)[np.asarray(pc.index_in(codes, distinct), int)])


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlain


def _numbers(column: pa.Array, is_odd: Mask) -> pa.Array:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_null)
    _require(any(is_kind(column.type) for is_kind in kinds))
    numbers = np.asarray(column.cast(pa.float64(), safe=False))
    is_odd |= np.abs(numbers) > FLOAT32_MAX
    with np.errstate(over="ignore"):
        return pa.array(numbers.astype(np.float32))


def _probabilities(column: pa.Array, is_odd: Mask) -> pa.Array:
    numbers = _numbers(column, is_odd)
    exact = np.asarray(column.cast(pa.float64(), safe=False))
    is_odd |= (exact < 0) | (exact > 1)
    return pc.abs(numbers)


def _chances(column: pa.Array, is_odd: Mask) -> pa.Array:
    chances = _probabilities(column, is_odd)
    exact = np.asarray(column.cast(pa.float64(), safe=False))
    is_odd |= (exact > 0) & (exact < LEAST_CHANCE)
    return chances


def _by_value(
    column: pa.Array, is_odd: Mask, read: Callable[[object], object], kind: pa.DataType
) -> pa.Array:
    """Asks the parser once for each distinct value."""
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if pa.types.is_null(column.type) or not any(is_kind(column.type) for is_kind in kinds):
        column = _texts(column, is_odd)
    distinct, found, refused = column.dictionary_encode(), [], []
    for at, value in enumerate(distinct.dictionary.to_pylist()):
        try:
            found.append(read(value))
        except ValueError:
            found.append(None)
            refused.append(at)
    if refused:
        is_odd |= np.isin(distinct.indices.fill_null(-1), refused)
    return pa.array(found, kind).take(distinct.indices)


def _categories(column: pa.Array, is_odd: Mask) -> pa.Array:
    texts = _texts(column, is_odd)
    if not pc.any(pc.match_substring_regex(texts.unique(), MAY_BE_UNTIDY)).as_py():
        return texts
    return _by_value(texts, is_odd, parse_category, pa.string())


def _texts(column: pa.Array, is_odd: Mask) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kinds = (pa.types.is_string, pa.types.is_large_string, pa.types.is_integer, pa.types.is_null)
    _require(any(is_kind(column.type) for is_kind in kinds))
    texts = column.cast(pa.string())
    lengths = pc.utf8_length(texts)
    is_odd |= np.asarray(lengths.fill_null(0)) > MAX_TEXT_LENGTH
    return pc.if_else(pc.equal(lengths, 0), None, texts)


def _times(column: pa.Array, is_odd: Mask, schema: Schema, wall_clock: int) -> pa.Array:
    if schema.time_zone and pa.types.is_timestamp(column.type) and not column.type.tz:
        column = column.cast(pa.string())
    is_micros = pa.types.is_timestamp(column.type) and column.type.unit == "us"
    if not (is_micros or pa.types.is_null(column.type)):
        column = _parsed_times(column, is_odd, schema, wall_clock)
    micros = np.asarray(column.cast(pa.int64()).fill_null(times.EARLIEST))
    is_odd |= (micros < times.EARLIEST) | (micros > wall_clock + times.CLOCK_SKEW)
    return column.cast(TIME)


def _label_times(column: pa.Array, is_odd: Mask, schema: Schema, wall_clock: int) -> pa.Array:
    """Those that may name a period, such as a date, are left to the parser's reader."""
    if pa.types.is_timestamp(column.type) or pa.types.is_null(column.type):
        return _times(column, is_odd, schema, wall_clock)
    if pa.types.is_integer(column.type) and schema.time_unit not in (None, *COARSE_UNITS):
        return _times(column, is_odd, schema, wall_clock)
    read = label_time_reader(schema, wall_clock)
    if schema.time_format or not pa.types.is_string(column.type):
        return _by_value(column, is_odd, read, TIME)
    has_seconds = pc.match_substring_regex(column, _ISO_SECONDS)
    exact = _times(pc.if_else(has_seconds, column, None), is_odd, schema, wall_clock)
    return pc.coalesce(exact, _by_value(pc.if_else(has_seconds, None, column), is_odd, read, TIME))


def _parsed_times(column: pa.Array, is_odd: Mask, schema: Schema, wall_clock: int) -> pa.Array:
    if schema.time_zone and (schema.time_origin or not pa.types.is_integer(column.type)):
        return _by_value(column, is_odd, time_reader(schema, wall_clock), TIME)
    if pa.types.is_string(column.type) and not schema.time_format:
        if (found := _iso_times(column)) is not None:
            return found
        # A few that are no times at all must not slow the rest.
        is_other = ~np.asarray(pc.match_substring_regex(column, _ISO_TIME).fill_null(True))
        if (
            is_other.mean() < 0.1
            and (found := _iso_times(pc.if_else(is_other, None, column))) is not None
        ):
            is_odd |= is_other
            return found
    if pa.types.is_integer(column.type) and (unit := schema.time_unit) and not column.null_count:
        numbers = np.asarray(column)
        # Checked as floats, which cannot overflow.
        is_odd |= np.abs(numbers.astype(float)) * times.in_micros(1.0, unit) >= times.NEVER
        _require(numbers.dtype != np.uint64)
        micros = times.in_micros(numbers.astype(np.int64), unit)  # type: ignore[arg-type]
        return pa.array(micros + times.origin_of(schema.time_origin), TIME)
    return _by_value(column, is_odd, time_reader(schema, wall_clock), TIME)


def _iso_times(column: pa.Array) -> pa.Array | None:
    for kind in (TIME, pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            # Arrow words an error for every value that fails, so the first is tried alone.
            column.drop_null()[:1].cast(kind)
            return column.cast(kind)
    return None
