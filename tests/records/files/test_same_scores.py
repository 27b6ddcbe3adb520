"""One set of payments gets the same scores from every format of a file, and of the wire."""

import bz2
import json
import lzma

import numpy as np
import pyarrow as pa
import pytest
import xgboost
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from streamtrain.boosting.model import Model
from streamtrain.ingest.landing import SCHEMA_HEADER, LandingWriter
from streamtrain.records.encoding import CategoryCodes, Encoding
from streamtrain.records.files.options import FileOptions
from streamtrain.records.schema import Schema
from tests.debezium import change
from tests.payments import make_config
from tests.records.files import forms
from tests.records.files.forms import ROWS, SCHEMA, SHOPS, TABLE, TIME, written
from tests.schema_registry import schema_registry

RECORDS = [row | {"time": TIME.isoformat()} for row in ROWS]
LINES = list(map(json.dumps, RECORDS))
CODES = np.array([[np.nan, 0, 0], [1.5, 1, 0], [2.5, 2, 0], [3.5, np.nan, 0]], np.float32)
"""Written out here, so that the expected scores owe nothing to any reader."""
PROTO = """name: "pay.proto" message_type { name: "Payment"
    field { name: "id" number: 1 type: TYPE_INT64 }
    field { name: "time" number: 2 type: TYPE_STRING }
    field { name: "amount" number: 3 type: TYPE_DOUBLE }
    field { name: "shop" number: 4 type: TYPE_STRING }
    field { name: "mcc" number: 5 type: TYPE_INT32 }
    field { name: "fraud" number: 6 type: TYPE_INT32 } }"""


@pytest.fixture(scope="module")
def model():
    """Its score changes with each feature, and with each being missing."""
    values = [(np.nan, 0, 1.5, 2.5, 3.5), (np.nan, 0, 1, 2), (np.nan, 0)]
    grid = np.array(np.meshgrid(*values)).reshape(3, -1).T
    data = xgboost.DMatrix(grid, np.random.default_rng(0).random(len(grid)))
    booster = xgboost.train({"nthread": 1, "max_depth": 9, "eta": 1, "lambda": 0}, data, 3)
    assert len(set(booster.predict(data))) == len(grid)
    shops = CategoryCodes({shop: code for code, shop in enumerate(SHOPS[:3])}, 3)
    categories = {"shop": shops, "mcc": CategoryCodes({"5411": 0}, 1)}
    return Model(booster, Encoding(SCHEMA, categories))


def from_files(folder):
    text, table = "\n".join(LINES).encode(), forms.csv_of(TIME, "", forms.doubled)
    contents = {
        "a.parquet": forms.parquet(TABLE),
        "a.csv": table,
        "a.tsv": [
            "\t".join(line.replace(", ", "\0").split(",")).replace("\0", ", ") for line in table
        ],
        "a.jsonl": LINES,
        "a.json": [json.dumps(RECORDS, indent=2)],
        "a.jsonl.gz": text,
        "a.jsonl.bz2": bz2.compress(text),
        "a.jsonl.xz": lzma.compress(text),
        "a.jsonl.zst": pa.compress(text, "zstd", asbytes=True),
    }
    paths = {name: written(folder / name, content) for name, content in contents.items()}
    for form in forms.FORMS:
        (folder / form.__name__).mkdir()
        paths[form.__name__] = form(folder / form.__name__)
    for name, path in paths.items():
        yield name, pa.concat_tables(FileOptions().records(path, SCHEMA).tables())


def on_the_wire(client):
    """Each form's name, envelope and messages."""
    pool = DescriptorPool()
    pool.Add(text_format.Parse(PROTO, FileDescriptorProto()))
    payment = GetMessageClass(pool.FindMessageTypeByName("Payment"))
    conf = {"subject.name.strategy.type": "TOPIC"}
    serializers = {
        "avro": (AvroSerializer(client, json.dumps(forms.AVRO_ROW), conf=conf), ROWS),
        "json-schema": (JSONSerializer('{"title": "P"}', client, conf=conf), RECORDS),
        "protobuf": (ProtobufSerializer(payment, client, conf), [payment(**r) for r in RECORDS]),
    }
    for name, (serialize, records) in serializers.items():
        context = SerializationContext(name, MessageField.VALUE, [])
        yield name, "none", [serialize(record, context) for record in records]
    wrappers = {
        ("json", "none"): lambda row: row,
        ("connect", "connect"): lambda row: {"schema": {"fields": []}, "payload": row},
        ("debezium", "debezium"): lambda row: change("c", row),
        ("mongodb", "debezium"): lambda row: change("r", json.dumps(row)),
        ("flattened", "debezium"): lambda row: row | {"__op": "c", "__deleted": "false"},
    }
    for (name, envelope), wrap in wrappers.items():
        yield name, envelope, [json.dumps(wrap(record)).encode() for record in RECORDS]


def from_topics(folder):
    features = {"features": [*SCHEMA.features], "categorical": [*SCHEMA.categorical], "id": "id"}
    place = {"topic": "t", "partition": 0, "offset": 0, "timestamp": TIME, SCHEMA_HEADER: None}
    with schema_registry() as registry:
        kafka = {"bootstrap_servers": "127.0.0.1:1", "schema_registry": registry.settings}
        for name, envelope, messages in on_the_wire(registry.client):
            own = kafka | {"topic": "t", "envelope": envelope}
            config = make_config(folder, kafka=own, schema=features)
            chunk = pa.RecordBatch.from_pylist([place | {"value": value} for value in messages])
            yield f"{name} topic", LandingWriter.of(config, Schema.of(config)).parse(chunk).rows[0]


def test_every_file_and_wire_format_gives_the_same_scores(tmp_path, model):
    tables = dict([*from_files(tmp_path), *from_topics(tmp_path)])
    scores = {name: model.score_rows(rows.sort_by("id")).tolist() for name, rows in tables.items()}
    assert scores == dict.fromkeys(tables, model.score(CODES).tolist())
