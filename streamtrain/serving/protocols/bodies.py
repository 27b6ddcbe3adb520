"""Decodes a request's JSON. A large one must not hold the GIL, or every payment would wait."""

import json
import re

from streamtrain.errors import RecordRejected
from streamtrain.records.json_text import NOT_JSON, decode_json
from streamtrain.serving.http.messages import HttpError

# The quick decoder takes a few milliseconds for this much.
_QUICK_BYTES = 128_000
# An empty list is 3 bytes of a body, and 64 of memory.
_MOST_CONTAINERS, _BYTES_A_CONTAINER = 500_000, 16
_HALF_A_CHARACTER = re.compile(
    rb"\\u[dD](?:[89abAB]..(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F])"
)
# Other threads get their turn whenever the decoder calls one of these.
_DECODER = json.JSONDecoder(
    object_hook=lambda found: found,
    parse_float=lambda text: float(text),
    parse_int=lambda text: int(text),
)


def decode_body(body: bytes) -> object:
    if len(body) <= _QUICK_BYTES:
        return decode_json(body)
    most = max(_MOST_CONTAINERS, len(body) // _BYTES_A_CONTAINER)
    if body.count(b"[") + body.count(b"{") > most:
        raise HttpError(413, f"the body has over {most:,} lists and objects: send fewer rows")
    if _HALF_A_CHARACTER.search(body):  # which only the quick decoder refuses
        return decode_json(body)
    try:
        return _DECODER.decode(body.decode())
    except (ValueError, RecursionError) as error:
        raise RecordRejected(f"{NOT_JSON}: {error}", NOT_JSON) from None
