import json
from contextlib import closing, nullcontext
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from kafka import KafkaProducer

from connectors.errors import SchemaRegistryError
from connectors.kafka.logins import Login
from connectors.kafka.registry import SchemaRegistry
from connectors.kafka.wire_format import HEADER
from streamtrain.ingest.dead_letters import replay_dead_letters
from streamtrain.ingest.landing import SCHEMA_HEADER, LandingWriter
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from tests.payments import make_config
from tests.schema_registry import schema_registry
from tests.streaming import send, train

SCHEMA = {
    "id": "id",
    "time": "at",
    "label": "fraud",
    "features": ["money.value", "kind", "tries", "km"],
    "categorical": ["kind"],
}
AT = datetime(2025, 3, 1, 10, tzinfo=UTC)
EXPECTED = {
    "time": AT,
    "id": "7",
    "label": 0.0,
    "features": {"money.value": 12.5, "kind": "WEB", "tries": 0.0, "km": 3.0},
}
RECORD = {
    "id": 7,
    "at": AT,
    "fraud": False,
    "money": {"value": Decimal("12.50")},
    "kind": "WEB",
    "tries": 0,
    "km": 3.0,
}


@pytest.fixture
def registry():
    with schema_registry() as server:
        yield server


def avro_record(name, **kinds):
    fields = [{"name": field, "type": kind} for field, kind in kinds.items()]
    return {"type": "record", "name": name, "namespace": "pay", "fields": fields}


PAYMENT = avro_record(
    "Payment",
    id="long",
    at={"type": "long", "logicalType": "timestamp-micros"},
    fraud="boolean",
    money="pay.Money",
    kind={"type": "enum", "name": "Kind", "symbols": ["SHOP", "WEB"]},
    tries="int",
    km=["null", "double"],
)
MONEY = avro_record(
    "Money", value={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
)


def avro(client, conf):
    client.register_schema("money/v1", Registered(json.dumps(MONEY), "AVRO"))
    schema = Registered(json.dumps(PAYMENT), "AVRO", [SchemaReference("pay.Money", "money/v1", 1)])
    return AvroSerializer(client, schema, conf=conf), RECORD


def json_schema(client, conf):
    serializer = JSONSerializer('{"title": "Payment", "type": "object"}', client, conf=conf)
    return serializer, json.loads(encode_json(RECORD))


def protobuf(client, conf):
    pool = DescriptorPool()
    for module in (timestamp_pb2, wrappers_pb2, decimal_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    files = [
        f"""name: "money.proto" syntax: "proto3" dependency: "{decimal_pb2.DESCRIPTOR.name}"
        message_type {{ name: "Money"
          field {{ name: "value" number: 1 type_name: ".confluent.type.Decimal" }} }}""",
        """name: "pay.proto" syntax: "proto3"
        dependency: ["money.proto", "google/protobuf/timestamp.proto"]
        dependency: "google/protobuf/wrappers.proto"
        enum_type { name: "Kind" value { name: "SHOP" number: 0 } value { name: "WEB" number: 1 } }
        message_type { name: "Other" }
        message_type { name: "Events" nested_type { name: "Payment"
          field { name: "id" number: 1 type: TYPE_INT64 }
          field { name: "at" number: 2 type_name: ".google.protobuf.Timestamp" }
          field { name: "fraud" number: 3 type: TYPE_BOOL }
          field { name: "money" number: 4 type_name: ".Money" }
          field { name: "kind" number: 5 type_name: ".Kind" }
          field { name: "tries" number: 6 type: TYPE_INT32 }
          field { name: "km" number: 7 type_name: ".google.protobuf.DoubleValue" }
          field { name: "never" number: 8 type_name: ".google.protobuf.Timestamp" }
          field { name: "tags" number: 9 type: TYPE_STRING label: LABEL_REPEATED } } }""",
    ]
    for text in files:
        pool.Add(text_format.Parse(text, FileDescriptorProto()))
    kind = GetMessageClass(pool.FindMessageTypeByName("Events.Payment"))
    money = {"value": {"value": (1250).to_bytes(2), "scale": 2}}
    message = kind(
        id=7,
        at={"seconds": int(AT.timestamp())},
        money=money,
        kind="WEB",
        km={"value": 3},
        never={"seconds": 2**62},
        tags=["a"],
    )
    return ProtobufSerializer(kind, client, conf), message


def serialized(registry, writer, in_header):
    conf = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    serializer, record = writer(registry.client, conf | {"subject.name.strategy.type": "TOPIC"})
    context = SerializationContext(writer.__name__, MessageField.VALUE, [])
    return serializer(record, context), context.headers


def parsed(tmp_path, registry, values, header=None):
    kafka = {
        "bootstrap_servers": "127.0.0.1:1",
        "topic": "t",
        "schema_registry": registry and registry.settings,
    }
    config = make_config(tmp_path, kafka=kafka, schema=SCHEMA)
    place = {"topic": "t", "partition": 0, "offset": 0, "timestamp": AT, SCHEMA_HEADER: header}
    chunk = pa.RecordBatch.from_pylist([place | {"value": value} for value in values])
    found = LandingWriter.of(config, Schema.of(config)).parse(chunk)
    reasons = [reason for letters in found.dead_letters for reason in letters["reason"].to_pylist()]
    return found.rows[0].select([*EXPECTED]).to_pylist(), reasons


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("writer", [avro, json_schema, protobuf])
def test_bytes_of_confluents_serializers_give_one_record(tmp_path, registry, writer, in_header):
    value, headers = serialized(registry, writer, in_header)
    header = dict(headers).get(HEADER)
    rows, reasons = parsed(tmp_path, registry, [value, value[:-2]], header)
    assert (rows, len(reasons), bool(header)) == ([EXPECTED], 1, in_header)
    rows, reasons = parsed(tmp_path, None, [value], header)
    is_plain_json = in_header and writer is json_schema
    assert rows == [EXPECTED] if is_plain_json else "kafka.schema_registry" in reasons[0]


def framed(registry, schema, body, kind="AVRO"):
    text = schema if isinstance(schema, str) else json.dumps(schema)
    return b"\0" + registry.client.register_schema(text, Registered(text, kind)).to_bytes(4) + body


def test_faults_in_unused_avro_fields_and_defaults_are_ignored(tmp_path, registry):
    schema = avro_record(
        "Loose",
        ref={"type": "string", "logicalType": "uuid"},
        never={"type": "long", "logicalType": "timestamp-millis"},
        junk="string",
        id="string",
        at="string",
        kind="string",
    )
    schema["fields"][-1]["default"] = None
    body = b"\0" + b"\xfe" + b"\xff" * 8 + b"\x01" + b"\x02\xff" + b"\x027\x142025-03-01\x06WEB"
    [row], reasons = parsed(tmp_path, registry, [framed(registry, schema, body)])
    assert (row["id"], row["features"]["kind"], reasons) == ("7", "WEB", [])


def test_no_record_or_schema_stops_ingest(tmp_path, registry):
    registry.refusals |= {"77": 403}
    endless = b"\xfe" + b"\xff" * 7 + b"\x01"
    cases = {
        b"\0\x80\0\0\0": "neither JSON nor",
        b"\0\0": "neither JSON nor",
        b"\1" + bytes(16): "has no schema 0000",
        b"\0" + (77).to_bytes(4): "refuses schema 77",
        framed(registry, "{", b""): "cannot be read",
        framed(registry, {"type": "unheard"}, b""): "cannot be read",
        framed(registry, {"type": "array", "items": "null"}, endless): "take no bytes",
        framed(registry, avro_record("Link", next=["null", "Link"]), b"\2" * 900_000): "schema",
        framed(registry, "message A {}", b"\0", "PROTOBUF"): "format=serialized",
        framed(registry, '"string"', b"\2a"): "a JSON object",
    }
    rows, reasons = parsed(tmp_path, registry, cases)
    assert rows == []
    assert [
        pair for pair in zip(cases.values(), reasons, strict=True) if pair[0] not in pair[1]
    ] == []


@pytest.mark.parametrize(("status", "is_up"), [(403, True), (404, True), (500, True), (503, False)])
def test_any_answer_of_its_own_shows_that_the_registry_is_up(tmp_path, registry, status, is_up):
    registry.refusals["0"] = status
    check = SchemaRegistry(registry.settings["url"], Login("basic", "me", "pw")).check_up
    with nullcontext() if is_up else pytest.raises(SchemaRegistryError, match="503"):
        assert check() is None


def test_schemas_in_headers_survive_kafka_and_a_replay_of_dead_letters(
    tmp_path, kafka, spark, registry
):
    config = make_config(tmp_path, kafka=kafka, schema=SCHEMA)
    send(config, [])
    with closing(KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])) as producer:
        for writer in (avro, json_schema, protobuf):
            value, headers = serialized(registry, writer, in_header=True)
            producer.send(kafka["topic"], value, headers=[("trace", b"1"), *headers])
    train(config, spark)
    mended = make_config(
        tmp_path, kafka=kafka | {"schema_registry": registry.settings}, schema=SCHEMA
    )
    assert replay_dead_letters(mended) == (2, 0)
