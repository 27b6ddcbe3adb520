"""Asks a schema registry, over Confluent's REST API, for the schemas that records name."""

import base64
import json
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from connectors.errors import SchemaRegistryError
from connectors.kafka.access import Tls
from connectors.kafka.logins import Login

_TIMEOUT_SECONDS = 10
# These are about one schema. Any other failure is the registry's, and passes or can be mended.
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_NOT_FOUND_CODES = range(40400, 40500)
_GATEWAY_FAILURES = (502, 503, 504)


class Undecodable(ValueError):
    """Asking again will not decode this payload. The message is the reason."""


@dataclass(frozen=True)
class SchemaRegistry:
    url: str
    login: Login | None = None
    tls: Tls = field(default_factory=Tls)

    def schema(self, name: int | str, query: str = "") -> dict[str, Any]:
        """By its id or its GUID."""
        kind = "ids" if isinstance(name, int) else "guids"
        return self._found(f"schemas/{kind}/{name}{query}", f"schema {name}")

    def referenced(self, schema: dict[str, Any], query: str = "") -> dict[str, dict[str, Any]]:
        """All that a schema refers to, by name, each after those that it refers to in turn."""
        found: dict[str, dict[str, Any]] = {}
        seen = set()

        def follow(referrer: dict[str, Any]) -> None:
            for reference in referrer.get("references") or ():
                if (name := reference["name"]) not in seen:
                    seen.add(name)
                    subject, version = quote(reference["subject"], ""), int(reference["version"])
                    path = f"subjects/{subject}/versions/{version}?deleted=true{query}"
                    follow(answer := self._found(path, f"version {version} of {subject}"))
                    found[name] = answer

        follow(schema)
        return found

    def check_up(self) -> None:
        """Any answer of its own shows that it is: with ACLs, Redpanda refuses an unknown id."""
        if (status := self._ask("schemas/ids/0")[0]) in _GATEWAY_FAILURES:
            raise self._failure(f"HTTP {status}")

    def check_access(self) -> None:
        with suppress(Undecodable):
            self.schema(0)

    def _found(self, path: str, what: str) -> dict[str, Any]:
        status, answer = self._ask(path)
        if status == HTTPStatus.OK and "schema" in answer:
            return answer
        # Any other 404 is a wrong URL, which must not turn records into dead letters.
        if status == HTTPStatus.NOT_FOUND and answer.get("error_code") in _NOT_FOUND_CODES:
            raise Undecodable(f"the schema registry has no {what}")
        if status in _REFUSALS:
            raise Undecodable(
                f"the schema registry refuses {what} (HTTP {status}); "
                "check what kafka.schema_registry.username may read"
            )
        raise self._failure(f"HTTP {status}")

    def _ask(self, path: str) -> tuple[int, dict[str, Any]]:
        request = Request(f"{self.url.rstrip('/')}/{path}")
        if self.login:
            pair = base64.b64encode(f"{self.login.username}:{self.login.password}".encode())
            request.add_unredirected_header("Authorization", f"Basic {pair.decode()}")
        try:
            context = self.tls.context() if self.url.startswith("https") else None
            try:
                reply = urlopen(request, timeout=_TIMEOUT_SECONDS, context=context)
            except HTTPError as error:
                reply = error
            with reply:
                body = reply.read()
        except (OSError, HTTPException, ValueError) as error:
            raise self._failure(error) from error
        with suppress(ValueError):
            if isinstance(answer := json.loads(body), dict):
                return reply.status, answer
        return reply.status, {}

    def _failure(self, cause: object) -> SchemaRegistryError:
        return SchemaRegistryError(
            f"the schema registry at {self.url} failed ({cause}): check kafka.schema_registry"
        )
