"""Declared aggregates as the manual defines them, in DuckDB. Times are seconds."""

from math import nan

import duckdb
import pyarrow as pa

from streamtrain.features.aggregates.windows import TILES

_IN_TILES = f"time >= floor(($moment - $span + 1e-6) / ($span / {TILES})) * ($span / {TILES})"
_IN_THE_SPAN = "time > $moment - $span"
QUERIES = {
    "count": ("count(*)", _IN_TILES),
    "sum": ("coalesce(sum(value), 0)", _IN_TILES),
    "mean": ("avg(value)", _IN_TILES),
    "min": ("min(value)", _IN_TILES),
    "max": ("max(value)", _IN_TILES),
    "distinct": ("count(DISTINCT value)", _IN_THE_SPAN),
    "last": ("last(value ORDER BY time, value)", _IN_THE_SPAN),
    "since_last": ("$moment - max(time)", _IN_THE_SPAN),
}
"""For each operation: what it gives, and of which events."""

_EVENTS = pa.schema({"key": pa.string(), "time": pa.float64(), "value": pa.float64()})
_connection = duckdb.connect(config={"threads": 1})


def queried(op, events, key, moment, span):
    """`events` are the key, time and value of those that the aggregate's `where` lets in."""
    if key is None:
        return nan
    rows = [dict(zip(_EVENTS.names, event, strict=True)) for event in events]
    _connection.register("events", pa.Table.from_pylist(rows, _EVENTS))
    result, window = QUERIES[op]
    needs_a_value = "" if op in ("count", "since_last") else "AND value IS NOT NULL"
    query = f"SELECT {result} FROM events WHERE key = $key AND time <= $moment AND {window}"
    given = {"key": key, "moment": float(moment), "span": float(span)}
    [[value]] = _connection.execute(f"{query} {needs_a_value}", given).fetchall()
    return nan if value is None else float(value)
