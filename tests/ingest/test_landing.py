import json
from datetime import UTC, datetime

import msgspec
import pyarrow as pa
import pytest

from streamtrain.ingest import landing
from streamtrain.records.schema import Schema
from tests.payments import make_config, payments

SENT = {"topic": "payments", "partition": 0, "timestamp": datetime(2026, 1, 1, tzinfo=UTC)}


@pytest.mark.parametrize(("file_bytes", "files"), [(1, 6), (10**9, 1)])
def test_chunks_share_files_and_every_record_is_counted_once(
    tmp_path, monkeypatch, file_bytes, files
):
    monkeypatch.setattr(landing, "_FILE_BYTES", file_bytes)
    config = make_config(tmp_path, kafka={"bootstrap_servers": "127.0.0.1:1", "topic": "payments"})
    records = payments([0])
    values = [json.dumps(r).encode() if at % 50 else b"junk" for at, r in enumerate(records)]
    sent = pa.Table.from_pylist([SENT | {"offset": at, "value": v} for at, v in enumerate(values)])
    writer = landing.LandingWriter.of(config, Schema.of(config))
    writer.store.ensure()
    chunks = [
        msgspec.msgpack.decode(result["landed"][0].as_py(), type=landing.LandedChunk)
        for result in writer(sent.to_batches(100))
    ]
    entry = landing.ingest_entry(
        "payments", {"payments": None}, {"payments": {0: (0, 600)}}, chunks
    )
    rows = pa.concat_tables(writer.store.read_table(listed.file) for listed in entry.row_files)
    assert len(entry.row_files) == len(entry.dead_letter_files) == files
    assert rows["id"].to_pylist() == [r["payment_id"] for at, r in enumerate(records) if at % 50]
    assert (entry.counts["landed"], entry.counts["dead_letter"]) == (588, 12)
