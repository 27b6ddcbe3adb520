import base64
import json
import threading
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from confluent_kafka.schema_registry import Schema as Registered
from confluent_kafka.schema_registry import SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2, variant_pb2, variant_utils
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import text_format, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from kafka import KafkaProducer

from connectors.errors import SchemaRegistryError, StreamtrainError
from connectors.kafka.logins import Login
from connectors.kafka.registry import SchemaRegistry
from connectors.kafka.wire_format import HEADER, WireDecoder
from streamtrain.ingest.dead_letters import replay_dead_letters
from streamtrain.ingest.landing import SCHEMA_HEADER, LandingWriter
from streamtrain.records.json_text import encode_json
from streamtrain.records.schema import Schema
from streamtrain.store.backends import MemoryStore
from streamtrain.store.logs import StoreLogs
from streamtrain.trainer import recovery
from tests.features.plain import Following
from tests.payments import make_config
from tests.rig import Rig
from tests.schema_registry import schema_registry
from tests.servers import serving
from tests.serving.kafka.test_newest_events import await_reading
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
def registry(monkeypatch):
    monkeypatch.setattr("connectors.kafka.registry._BUSY_PAUSES", (0, 0))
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


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("writer", [avro, json_schema, protobuf])
def test_server_reads_those_bytes_from_kafka_too(tmp_path, kafka, registry, writer, in_header):
    kafka |= {"topic": f"{writer.__name__}-{kafka['topic']}", "schema_registry": registry.settings}
    value, headers = serialized(registry, writer, in_header)
    schema = SCHEMA | {"amount": "money.value", "entities": {"kind": ["kind"]}}
    rig = Rig(tmp_path, kafka=kafka, schema=schema)
    send(rig.config, [None])
    rig.land(0, [None], kafka["topic"])
    rig.work()
    with closing(KafkaProducer(bootstrap_servers=kafka["bootstrap_servers"])) as producer:
        for sent in (value[:-2], value):
            producer.send(kafka["topic"], sent, headers=headers).get()
    server = Following(rig.store, rig.config)
    with serving(rig.config, with_kafka=True) as client:
        await_reading(client)
        server.follower = client.follower
        columns = server.columns({"kind": "WEB"}, round(AT.timestamp() * 1e6) + 5_000_000)
    assert (columns["activity.kind.count_1d"], columns["activity.kind.amount_1d"]) == (1, 12.5)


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


def decoded(registry, framed, topic="t"):
    client = SchemaRegistry(registry.settings["url"], Login("basic", "me", "pw"))
    return json.loads(encode_json(WireDecoder(client, topic).decode(framed)))


def test_each_topic_is_read_by_the_schemas_of_its_own_context(registry):
    record = framed(registry, avro_record("Stock", level="int"), b"\6")
    number = str(int.from_bytes(record[1:5]))
    registry.elsewhere["paid-value", number] = {
        "subject": ":.pay:paid-value",
        "schema": json.dumps(avro_record("Paid", money="pay.Money")),
        "references": [{"name": "pay.Money", "subject": "money", "version": 1}],
    }
    registry.elsewhere[":.pay:money", "1"] = {"schema": json.dumps(avro_record("Money", n="int"))}
    registry.refusals["private-value"] = 403
    assert decoded(registry, record, "paid") == {"money": {"n": 3}}
    assert decoded(registry, record, "stock") == {"level": 3}
    assert decoded(registry, record, "private") == {"level": 3}


def test_landing_names_the_records_topic_to_the_registry(tmp_path, registry):
    schema = avro_record("Paid", id="string", at="string", kind="string")
    registry.elsewhere["t-value", "9"] = {"schema": json.dumps(schema)}
    [row], _ = parsed(tmp_path, registry, [b"\0\0\0\0\x09\x027\x142025-03-01\x06WEB"])
    assert row["id"] == "7"


def in_protobuf(registry, metadata, value):
    """The schema imports each file of Confluent's own, and those of Google's that it knows."""
    imports = ["meta", "type/variant", "type/decimal", "types/decimal"]
    file = FileDescriptorProto(dependency=[f"confluent/{name}.proto" for name in imports])
    file.dependency.extend(["google/type/money.proto", "google/protobuf/api.proto"])
    fields = file.message_type.add(name="Paid").field
    fields.add(name="extra", number=1, type_name=".confluent.type.Variant")
    fields.add(name="amount", number=2, type="TYPE_INT32")
    pool = DescriptorPool()
    pool.AddSerializedFile(variant_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(
        FileDescriptorProto(
            name="p", dependency=[variant_pb2.DESCRIPTOR.name], message_type=file.message_type
        )
    )
    kind = GetMessageClass(pool.FindMessageTypeByName("Paid"))
    body = kind(extra={"metadata": metadata, "value": value}, amount=3).SerializeToString()
    schema = base64.b64encode(file.SerializeToString()).decode()
    return framed(registry, schema, b"\0" + body, "PROTOBUF")


def in_avro(registry, metadata, value):
    variant = avro_record("Variant", metadata="bytes", value="bytes") | {"logicalType": "variant"}
    schema = json.dumps(avro_record("Paid", extra=variant, amount="int"))
    serializer = AvroSerializer(
        registry.client, schema, conf={"subject.name.strategy.type": "TOPIC"}
    )
    record = {"extra": {"metadata": metadata, "value": value}, "amount": 3}
    return serializer(record, SerializationContext("t", MessageField.VALUE))


@pytest.mark.parametrize("carried", [in_protobuf, in_avro])
def test_variant_is_read_as_the_document_that_it_holds(registry, carried):
    numbers = [None, True, False, -1, 300, 70_000, 2**40, 0.25, *range(300)]
    document = {"card": {"country": "É" * 40, "kind": "web"}, "numbers": numbers}
    variant = variant_utils.parse_json(json.dumps(document))
    found = decoded(registry, carried(registry, variant.metadata, variant.value))
    assert found == {"extra": document, "amount": 3}

    ticks = int(AT.timestamp() * 1e6).to_bytes(8, "little")
    doubling = b"\3\2\0\0\0" * 60 + b"\0"
    cases = {b"\x20\2\xe2\4\0\0": "12.50", b"\x30" + ticks: "2025-03-01T10:00:00Z"}
    for value, meant in (cases | {doubling: None, b"\x18\1": None, b"": None}).items():
        found = decoded(registry, carried(registry, b"\1\0\0", value))
        assert found == {"extra": meant, "amount": 3}


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_trainer_outwaits_a_busy_registry(tmp_path, registry, monkeypatch, status):
    record = framed(registry, '"int"', b"\6")
    registry.hiccups += [status] * 3
    with pytest.raises(SchemaRegistryError, match=str(status)) as busy:
        decoded(registry, record)
    registry.hiccups += [status] * 2
    assert decoded(registry, record) == 3

    kafka = {"bootstrap_servers": "127.0.0.1:1", "topic": "t", "schema_registry": registry.settings}
    monkeypatch.setattr(recovery, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(recovery, "fetch_topics", lambda *_: {"t": None})
    given = (make_config(tmp_path, kafka=kafka), StoreLogs(MemoryStore()), threading.Event())
    waiting = recovery.Recovery(*given, beat=lambda: None, waits=True)
    registry.hiccups += [status] * 5
    # A limit on requests may let each probe through, and still stop each batch.
    for _ in range(2 * recovery.MAX_FAILURES):
        waiting.after(StreamtrainError(f"ingest stopped: {busy.value}"))
        assert registry.hiccups == []

    registry.refusals["0"] = 403  # any refusal shows that it is up
    for _ in range(recovery.MAX_FAILURES - 1):
        waiting.after(StreamtrainError("a bug"))
    with pytest.raises(StreamtrainError, match="a bug"):
        waiting.after(StreamtrainError("a bug"))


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
