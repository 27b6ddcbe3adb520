"""A record's bytes and its JSON."""

import json

import pydantic_core

from streamtrain.errors import RecordRejected

# Just under the 1 MiB that a Kafka broker accepts by default.
MAX_RECORD_BYTES = 1_000_000
NOT_JSON = "not valid JSON"
_SHOWN_CHARACTERS = 40


def decode_json(payload: bytes) -> object:
    try:
        return pydantic_core.from_json(payload, allow_inf_nan=True, cache_strings="keys")
    except ValueError as error:
        raise RecordRejected(f"{NOT_JSON}: {error}", NOT_JSON) from None


def encode_json(document: object) -> bytes:
    # Infinity stays as it is, to be rejected: null would pass as a missing value.
    return pydantic_core.to_json(
        document, inf_nan_mode="constants", bytes_mode="hex", serialize_unknown=True
    )


def check_size(payload: bytes) -> None:
    if len(payload) > MAX_RECORD_BYTES:
        raise RecordRejected(f"the record is over the limit of {MAX_RECORD_BYTES} bytes")


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
