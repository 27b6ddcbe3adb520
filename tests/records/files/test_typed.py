"""Files with types read as topics do, and a column that nothing reads cannot fail them."""

import json
from datetime import UTC, datetime

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from connectors.errors import DataFileError
from connectors.kafka.connect import VARIABLE_DECIMAL
from streamtrain.records.files.formats import DataFile
from streamtrain.records.files.reader import RecordFile
from streamtrain.records.schema import Schema

SCHEMA = Schema("binary", "time", None, ("x",))
TIME = datetime(2026, 3, 1, 10, tzinfo=UTC)
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
LAST_DAY = pa.array([datetime(9999, 12, 31)] * 2, pa.timestamp("us"))  # noqa: DTZ001


def avro(tmp_path, types, rows):
    fields = [{"name": n, "type": t} for n, t in ({"time": MILLIS, "x": "double"} | types).items()]
    with (tmp_path / "a.avro").open("wb") as file:
        schema = {"type": "record", "name": "Row", "fields": fields}
        fastavro.writer(file, schema, [{"time": TIME, "x": 1.0} | row for row in rows])
    return tmp_path / "a.avro"


def read(path):
    """Both as a fit reads it and as `produce` does, with every column."""
    results = []
    for with_all_columns in (False, True):
        [chunk] = RecordFile(DataFile(path), SCHEMA).chunks(with_all_columns)
        assert len([json.loads(payload) for payload in chunk.payloads()]) == len(chunk.rows)
        results.append([(row["time"], row["features"]["x"]) for row in chunk.table.to_pylist()])
    assert results[0] == results[1]
    return results[0]


def test_debeziums_types_are_read_in_a_file(tmp_path):
    parts = [{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]
    types = {
        "x": {"type": "record", "name": "V", "connect.name": VARIABLE_DECIMAL, "fields": parts},
        "time": {"type": "long", "connect.name": "io.debezium.time.Timestamp"},
    }
    rows = [
        {"x": {"scale": 2, "value": cents.to_bytes(2, signed=True)}, "time": 1_772_359_200_000}
        for cents in (1250, -50)
    ]
    assert read(avro(tmp_path, types, rows)) == [(TIME, 12.5), (TIME, -0.5)]


def test_union_is_read_value_by_value(tmp_path):
    path = avro(tmp_path, {"x": ["string", "double", "long"]}, [{"x": "1.5"}, {"x": 2.5}, {"x": 3}])
    assert [x for _, x in read(path)] == [1.5, 2.5, 3]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (["null", "string", "double"], ["a", 1.0]),
        (MILLIS, [2**63 - 1, TIME]),
        ({"type": "array", "items": ["string", MILLIS]}, [["a", TIME], []]),
        ({"type": "map", "values": ["string", "long"]}, [{"a": 1}, {"a": "b", "c": 2}]),
    ],
)
def test_odd_avro_column_that_is_unused_does_no_harm(tmp_path, kind, values):
    path = avro(tmp_path, {"unused": kind}, [{"unused": value} for value in values])
    assert read(path) == [(TIME, 1)] * 2


@pytest.mark.parametrize(
    ("suffix", "unused"),
    [
        (".orc", LAST_DAY),
        (".parquet", pa.array([2**63 - 1, 0], pa.timestamp("ms"))),
        (".parquet", pa.array([2**31 - 1, 0], pa.date32())),
    ],
)
def test_time_past_any_calendar_that_is_unused_does_no_harm(tmp_path, suffix, unused):
    table = pa.table({"time": [TIME] * 2, "unused": unused, "x": [1.0, 1.0]})
    (orc if suffix == ".orc" else pq).write_table(table, tmp_path / f"a{suffix}")
    assert read(tmp_path / f"a{suffix}") == [(TIME, 1)] * 2


def test_unreadable_column_that_is_used_is_named(tmp_path):
    orc.write_table(pa.table({"time": [TIME] * 2, "x": LAST_DAY}), tmp_path / "a.orc")
    with pytest.raises(DataFileError, match="column x"):
        read(tmp_path / "a.orc")
