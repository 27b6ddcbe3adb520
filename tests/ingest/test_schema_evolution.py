import io
import json
from datetime import datetime

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema as Registered

from connectors.errors import StreamtrainError
from streamtrain.ingest.dead_letters import list_reasons
from streamtrain.store.backends import open_store
from streamtrain.trainer import recovery
from tests.payments import make_config, payments
from tests.schema_registry import schema_registry
from tests.streaming import booster_checksums, send, train

FIELDS = {
    "payment_id": "string",
    "time": {"type": "long", "logicalType": "timestamp-millis"},
    "amount": "double",
    "merchant": "string",
    "online": "boolean",
    "km_from_home": ["null", "double"],
    "device_days": ["null", "double"],
    "recent_payments": "int",
    "fraud": "int",
}
WRITERS = {
    number: {
        "type": "record",
        "name": "P",
        "fields": [{"name": n, "type": t} for n, t in f.items()],
    }
    for number, f in {1: FIELDS, 2: {"channel": "string"} | FIELDS}.items()
}


@pytest.fixture
def registry():
    with schema_registry() as server:
        for writer in WRITERS.values():
            server.client.register_schema("payments", Registered(json.dumps(writer), "AVRO"))
        yield server.settings


def as_avro(record, writer):
    body = io.BytesIO()
    values = record | {"time": datetime.fromisoformat(record["time"]), "channel": "web"}
    fastavro.schemaless_writer(body, WRITERS[writer], values)
    return b"\x00" + writer.to_bytes(4) + body.getvalue()


def test_avro_whose_schema_gains_a_field_gives_the_models_of_json(
    tmp_path, kafka, spark, registry, monkeypatch
):
    plain, records = make_config(tmp_path / "json", kafka=kafka), payments(range(3))
    send(plain, records)
    train(plain, spark)

    kafka |= {"topic": kafka["topic"] + "-avro", "schema_registry": registry}
    config = make_config(tmp_path, kafka=kafka)
    payloads = [as_avro(record, 1 + (at > 1000)) for at, record in enumerate(records)]
    send(config, [payloads[0][:-3], b"\x00\x00\x00\x00\x09", *payloads])
    monkeypatch.setattr(recovery, "MAX_FAILURES", 1)
    locked_out = kafka | {"schema_registry": registry | {"password": "wrong"}}
    with pytest.raises(StreamtrainError, match="401"):
        train(make_config(tmp_path, kafka=locked_out), spark)
    train(config, spark)

    assert booster_checksums(config) == booster_checksums(plain) != []
    assert {found.reason: found.count for found in list_reasons(open_store(config.store))} == {
        "not valid Avro of schema 1": 1,
        "the schema registry has no schema 9": 1,
    }
