"""Turns records in a schema registry's wire format into JSON, so that they meet the one parser."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.kafka.registry import SchemaRegistry, Undecodable
from connectors.kafka.wire_format import MAGIC_BYTES, WireDecoder
from streamtrain.errors import RecordRejected
from streamtrain.records.json_text import check_size, encode_json

_NO_REGISTRY = "not JSON; if it is Avro, Protobuf or JSON Schema, set kafka.schema_registry"


def as_json(
    payloads: pa.Array, headers: pa.Array, registry: SchemaRegistry | None, topic: str
) -> tuple[pa.Array, dict[int, RecordRejected]]:
    """Also gives the reason for each that cannot be. `headers` has the schemas sent that way."""
    starts = pc.binary_slice(payloads, 0, 1)
    has_magic = pc.is_in(starts, pa.array(MAGIC_BYTES, starts.type))
    if not (positions := np.flatnonzero(pc.or_(has_magic, headers.is_valid())).tolist()):
        return payloads, {}
    texts, frames, undecoded = payloads.to_pylist(), headers.to_pylist(), {}
    decoder = registry and WireDecoder(registry, topic)
    for at in positions:
        try:
            check_size(texts[at])
            if decoder:
                record = decoder.decode((frames[at] or b"") + texts[at])
                texts[at] = record if isinstance(record, bytes) else encode_json(record)
            elif not texts[at].startswith(b"{"):
                raise Undecodable(_NO_REGISTRY)
        except (RecordRejected, ValueError) as fault:
            texts[at], undecoded[at] = b"", RecordRejected(str(fault))
    return pa.array(texts, pa.large_binary()), undecoded
