"""How things are written to the store. Everything carries the number of its format."""

from typing import TypeVar

import msgspec

from connectors.errors import StoreError
from streamtrain.errors import NewerFormat

FORMAT = 1

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    body: msgspec.Raw = msgspec.Raw(b"null")


class StoredFile(msgspec.Struct, frozen=True):
    path: str
    sha256: str


def to_json(body: object) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "body": body})


def from_json(content: bytes, kind: type[T], path: str) -> T:
    try:
        envelope = msgspec.json.decode(content, type=_Envelope)
        check_format(envelope.format, path)
        return msgspec.json.decode(envelope.body, type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"{path} is damaged ({error}): restore it from a backup") from error


def check_format(found: int, path: str) -> None:
    if found > FORMAT:
        raise NewerFormat(
            f"{path} has format {found}, and this release reads up to {FORMAT}: upgrade streamtrain"
        )
