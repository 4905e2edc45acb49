"""`/openapi.json`, made from the API's own descriptors so that the two cannot differ."""

import json
from functools import cache
from importlib import metadata
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from conceptserve_server._grpc import SERVICE, unary_routes
from ._calls import FILE_PATH
from ._requests import QUERY_FIELDS

Json = dict[str, Any]

_SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "contentEncoding": "base64"},
    FieldDescriptor.TYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.TYPE_FLOAT: {"type": "number"},
    FieldDescriptor.TYPE_INT32: {"type": "integer"},
    FieldDescriptor.TYPE_INT64: {"type": "string", "format": "int64"},
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "minimum": 0},
}
_ROW = {"type": "object", "additionalProperties": {"type": ["number", "string", "boolean", "null"]}}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Duration": {"type": "string", "examples": ["0.5s"]},
    "google.protobuf.Struct": _ROW,
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
}
_TEXT = {"type": "string"}
_FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
_FORM = {
    "type": "object",
    "properties": {
        "image": _FILE,
        "text": _TEXT,
        "signal": {"type": "array", "items": _FILE},
        "graph": _FILE,
        "row": _ROW,
    },
}
_DETAIL = {"type": "object", "properties": {"type": _TEXT, "value": _TEXT, "debug": {}}}
_FAILURE = {
    "type": "object",
    "properties": {"code": _TEXT, "message": _TEXT, "details": {"type": "array", "items": _DETAIL}},
    "required": ["code", "message"],
}


@cache
def openapi_json() -> bytes:
    """Returns the OpenAPI 3.1 document of every route that takes a call."""
    schemas: Json = {"ConnectError": _FAILURE}

    def operation(name: str, rpc: str, content: Json, **more: object) -> Json:
        reply = _message(SERVICE.methods_by_name[rpc].output_type, schemas)
        failure = _reference("ConnectError")
        responses = {
            "200": {"description": "The answer.", "content": _as_json(reply)},
            "default": {"description": "Why there is none.", "content": _as_json(failure)},
        }
        body = {"required": True, "content": content}
        return {"post": {"operationId": name, "requestBody": body, "responses": responses, **more}}

    paths = {
        f"/{SERVICE.full_name}/{rpc}": operation(
            rpc, rpc, _as_json(_message(SERVICE.methods_by_name[rpc].input_type, schemas))
        )
        for rpc in unary_routes()
    }
    paths[FILE_PATH] = operation(
        "PredictFile",
        "Predict",
        {
            "application/octet-stream": {},
            "text/plain": {"schema": _TEXT},
            "multipart/form-data": {"schema": _FORM},
            **_as_json(_ROW),
        },
        summary="Predicts for the file, the text or the row that is the body. A form carries the "
        "files of a WFDB record, or an input with its row.",
        parameters=[
            {"name": name, "in": "query", "schema": {"type": kind}}
            for name, kind in QUERY_FIELDS.items()
        ],
    )
    document = {
        "openapi": "3.1.0",
        "info": {"title": "conceptserve", "version": metadata.version("conceptserve")},
        "paths": paths,
        "security": [{}, {"apiKey": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }
    return json.dumps(document, indent=1).encode()


def _message(message: Descriptor, schemas: Json) -> Json:
    """Returns a reference to the message's schema, which it adds to `schemas`."""
    if message.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[message.full_name]
    if message.name not in schemas:
        schema = schemas[message.name] = {"type": "object"}
        schema["properties"] = {each.json_name: _field(each, schemas) for each in message.fields}
    return _reference(message.name)


def _field(field: Any, schemas: Json) -> Json:
    if (inner := field.message_type) and inner.GetOptions().map_entry:
        values = _field(inner.fields_by_name["value"], schemas)
        return {"type": "object", "additionalProperties": values}
    if inner:
        one = _message(inner, schemas)
    elif field.enum_type:
        one = {"type": "string", "enum": list(field.enum_type.values_by_name)}
    else:
        one = _SCALARS[field.type]
    # protobuf 7 has only the first, and protobuf 5 only the second.
    is_list = field.is_repeated if hasattr(field, "is_repeated") else field.label == 3
    return {"type": "array", "items": one} if is_list else one


def _reference(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _as_json(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}
