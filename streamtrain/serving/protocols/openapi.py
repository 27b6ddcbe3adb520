"""The OpenAPI description of the server's routes."""

from typing import Any

import msgspec

from streamtrain.decisions.actions import ACTIONS
from streamtrain.serving.protocols.open_inference import InferenceRequest, server_metadata

Document = dict[str, Any]

_NUMBERS = {"type": ["number", "array"], "items": {"type": "number"}}
_RECORD = {"type": "object", "description": "Features by name, as on the topic"}
_ANSWER = {
    "type": "object",
    "required": ["score", "version"],
    "properties": {
        "score": _NUMBERS,
        "version": {"type": "integer"},
        "flagged": {"type": "boolean"},
        "action": {"enum": ACTIONS},
        "decided_by": {"type": "string"},
        "pass_chance": {"type": "number"},
        "contributions": {"type": "object", "additionalProperties": _NUMBERS},
        "bias": _NUMBERS,
        "columns": {"type": "object", "additionalProperties": {"type": ["number", "null"]}},
        "lacked": {"type": "array", "items": {"type": "string"}},
        "activity_as_of": {"type": "string", "format": "date-time"},
    },
}
_ERROR = {"type": "object", "properties": {"error": {"type": "string"}}}
_REFUSALS = {
    "400": "The request or one of its records is not valid",
    "401": "The bearer token is missing or wrong",
    "404": "No such model, or that version is not live",
    "413": "The body or its rows are over a limit",
    "415": "The body is compressed",
    "503": "No version is live yet, or too many requests are waiting",
}


def describe_api(name: str, has_token: bool) -> Document:
    [request], schemas = msgspec.json.schema_components(
        [InferenceRequest], ref_template="#/components/schemas/{name}"
    )
    flags = [
        {"name": n, "in": "query", "schema": {"type": "boolean"}} for n in ("explain", "columns")
    ]
    predict = _operation("Scores records", _one_or_many(_ANSWER), _one_or_many(_RECORD))
    open_to_all: Document = {"security": []}
    metrics = {"responses": {"200": {"description": "Prometheus metrics"}}}
    paths: Document = {
        "/predict": {"post": predict | {"parameters": flags}},
        "/metrics": {"get": metrics | open_to_all},
        "/v2": {"get": _operation("The server's metadata")},
        "/v2/health/live": {"get": _operation("Whether the server runs") | open_to_all},
        "/v2/health/ready": {"get": _operation("Whether a version is loaded") | open_to_all},
    }
    model = {"name": "model", "in": "path", "required": True, "schema": {"enum": [name]}}
    version = {"name": "version", "in": "path", "required": True, "schema": {"type": "string"}}
    for suffix, parameters in {"": [model], "/versions/{version}": [model, version]}.items():
        operations = {
            "": {"get": _operation("The model's inputs, outputs, columns and category codes")},
            "/ready": {"get": _operation("Whether the model is loaded") | open_to_all},
            "/infer": {"post": _operation("Scores tensors", request=request)},
        }
        for action, operation in operations.items():
            paths[f"/v2/models/{{model}}{suffix}{action}"] = operation | {"parameters": parameters}
    return {
        "openapi": "3.1.0",
        "info": {"title": f"streamtrain: {name}", "version": server_metadata()["version"]},
        "paths": paths,
        "security": [{"token": []}] if has_token else [],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _one_or_many(schema: Document) -> Document:
    return {"oneOf": [schema, {"type": "array", "items": schema}]}


def _json(schema: Document) -> Document:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(
    summary: str, answer: Document | None = None, request: Document | None = None
) -> Document:
    responses = {"200": {"description": summary} | _json(answer or {"type": "object"})}
    responses |= {code: {"description": why} | _json(_ERROR) for code, why in _REFUSALS.items()}
    body = {"requestBody": {"required": True} | _json(request)} if request else {}
    return {"summary": summary, "responses": responses} | body
