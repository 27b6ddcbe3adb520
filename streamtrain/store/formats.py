"""How things are written to the store. Everything carries the number of its format."""

import hashlib
from typing import TypeVar

import msgspec

from connectors.errors import StoreError
from connectors.storage import Store
from streamtrain.errors import NewerFormat

FORMAT = 1

T = TypeVar("T")


class _Envelope(msgspec.Struct):
    format: int
    body: msgspec.Raw = msgspec.Raw(b"null")


class StoredFile(msgspec.Struct, frozen=True):
    path: str
    sha256: str

    def read(self, store: Store) -> bytes:
        content = store.get(self.path)
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise StoreError(
                f"{store.place_of(self.path)} does not match its checksum: restore it from a backup"
            )
        return content


def write_file(store: Store, stem: str, suffix: str, content: bytes) -> StoredFile:
    """Named by its content, so a retry finds it in place and nothing is ever overwritten."""
    sha256 = hashlib.sha256(content).hexdigest()
    file = StoredFile(f"{stem}-{sha256[:24]}{suffix}", sha256)
    if not store.create(file.path, content):
        file.read(store)
    return file


def to_json(body: msgspec.Struct) -> bytes:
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
