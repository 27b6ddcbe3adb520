"""Avro in Confluent's wire format: a zero byte, a schema's id, and the record."""

import base64
import io
import json
from dataclasses import dataclass, field
from functools import lru_cache
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import fastavro

from connectors.errors import SchemaRegistryError
from connectors.kafka.access import Login, Tls

MAGIC = b"\x00"

_HEADER_BYTES = 5
_TIMEOUT_SECONDS = 10
_SCHEMA_NOT_FOUND = 40403


class NotAvro(ValueError):
    """This payload will never decode. The message is the reason."""


@dataclass(frozen=True)
class SchemaRegistry:
    url: str
    login: Login | None = None
    tls: Tls = field(default_factory=Tls)

    def ask(self, path: str) -> Any:
        """The registry's answer at a path, or None if there is no such schema."""
        request = Request(f"{self.url.rstrip('/')}/{path}")
        if self.login:
            pair = base64.b64encode(f"{self.login.username}:{self.login.password}".encode())
            request.add_unredirected_header("Authorization", f"Basic {pair.decode()}")
        try:
            context = self.tls.context() if self.url.startswith("https") else None
            try:
                with urlopen(request, timeout=_TIMEOUT_SECONDS, context=context) as reply:
                    return json.load(reply)
            except HTTPError as error:
                with error:
                    # Any other 404 is a wrong URL, which must not turn records into dead letters.
                    is_404 = error.code == HTTPStatus.NOT_FOUND
                    if is_404 and json.load(error).get("error_code") == _SCHEMA_NOT_FOUND:
                        return None
                raise
        except (OSError, HTTPException, ValueError) as error:
            raise SchemaRegistryError(
                f"the schema registry at {self.url} failed ({error}): check kafka.schema_registry"
            ) from error


class AvroDecoder:
    """Reads each record by its writer's schema. Use one for a batch: it remembers unknown ids."""

    def __init__(self, registry: SchemaRegistry) -> None:
        self._registry = registry
        self._faults: dict[int, str] = {}

    def decode(self, payload: bytes) -> object:
        schema_id = int.from_bytes(payload[1:_HEADER_BYTES])
        if schema_id in self._faults:
            raise NotAvro(self._faults[schema_id])
        try:
            schema = _writer_schema(self._registry, schema_id)
        except NotAvro as fault:
            self._faults[schema_id] = str(fault)
            raise
        stream = io.BytesIO(payload[_HEADER_BYTES:])
        try:
            record = fastavro.schemaless_reader(stream, schema)
        except Exception as error:  # fastavro raises whatever the bytes lead it into
            raise NotAvro(f"not valid Avro of schema {schema_id}") from error
        if stream.read(1):
            raise NotAvro(f"not valid Avro of schema {schema_id}: bytes are left over")
        return record


@lru_cache(maxsize=1024)
def _writer_schema(registry: SchemaRegistry, schema_id: int) -> Any:
    found = registry.ask(f"schemas/ids/{schema_id}")
    if found is None:
        raise NotAvro(f"the schema registry has no schema {schema_id}")
    if found.get("schemaType", "AVRO") != "AVRO" or found.get("references"):
        raise NotAvro(f"schema {schema_id} is not a self-contained Avro schema")
    return fastavro.parse_schema(json.loads(found["schema"]))
