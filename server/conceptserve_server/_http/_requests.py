"""Turns a body into a request's message."""

import base64
import binascii
import codecs
import json
import re
from typing import Any
from urllib.parse import parse_qsl

from google.protobuf import json_format
from google.protobuf.message import Message

from conceptserve_runtime._common import InvalidInputError, quoted, suggestion
from conceptserve_runtime._inputs import MAX_TEXT_CHARACTERS
from conceptserve_server._process import Settings
from conceptserve_server._queues import LimitError, require_within
from ._errors import unsupported_type
from ._forms import Part

#: What the query of `POST /v1/predict` may set, with each field's type in JSON.
QUERY_FIELDS = {
    "model": "string",
    "version": "string",
    "case_id": "string",
    "frame": "integer",
    "heat_maps": "boolean",
    "rate": "number",
    "channels": "string",
    "unit": "string",
}
_OF_SIGNALS = ("rate", "channels", "unit")
#: The fields that the parts of a form can fill.
FORM_PARTS = ("image", "text", "signal", "graph", "row")
# Each value costs some microseconds and an object, however few its bytes.
_MOST_VALUES = 500_000
_TEXT_IN_JSON = re.compile(rb'\s*\{\s*(".*)?"text"\s*:', re.DOTALL)
_MOST_WRAPPING = 4096


def read_json(request_type: type[Message], settings: Settings, content: bytes) -> Message:
    """Parses a request in proto3's JSON. An unknown field is refused, since it may be a slip."""
    fields = _load(content)
    for name, setting in (("corrections", "max_corrections"), ("requests", "max_batch_items")):
        if isinstance(listed := fields.get(name), list):  # Before each is made a message.
            require_within(settings, setting, len(listed), name)
    return _parse(request_type, fields)


def read_query(request_type: type[Message], query: bytes) -> Any:
    """Makes a PredictRequest, with no input yet, of the query of `POST /v1/predict`."""
    fields: dict[str, Any] = {}
    try:
        pairs = parse_qsl(query.decode(), errors="strict")
    except ValueError:
        raise _malformed("its query is not UTF-8") from None
    for name, text in pairs:
        if name not in QUERY_FIELDS:
            hint = suggestion(name, QUERY_FIELDS, f"It takes {', '.join(QUERY_FIELDS)}.")
            raise InvalidInputError(
                f"The query cannot set {quoted(name)}. {hint}", reason="MALFORMED_REQUEST"
            )
        is_flag = QUERY_FIELDS[name] == "boolean"
        value: Any = {"true": True, "false": False}.get(text, text) if is_flag else text
        if name == "channels":
            value = [each.strip() for each in text.replace(";", ",").split(",")]
        (fields.setdefault("signal", {}) if name in _OF_SIGNALS else fields)[name] = value
    return _parse(request_type, fields)


def add_part(request: Any, part: Part) -> Any:
    """Puts a body, or one part of a form, in the field of the request that it is named after."""
    name, content = part.name, part.content
    if name not in FORM_PARTS:
        raise unsupported_type(
            f"A form's parts are named {', '.join(FORM_PARTS)}, and not {quoted(name)}. A row is "
            "one part, a JSON object. Or send the file itself as the body: with curl, "
            "--data-binary @FILE."
        )
    taken = name if name == "row" and request.HasField(name) else request.WhichOneof("input")
    if taken and (name == taken != "signal" or name not in (taken, "row")):
        also = " (`rate`, `channels` and `unit` describe a signal)" * (taken == "signal")
        raise _malformed(f"it has two inputs, `{taken}` and `{name}`{also}")
    if name in ("image", "graph"):
        setattr(request, name, content)
    elif name == "signal":
        request.signal.files.add(name=part.file_name, content=content)
    elif name == "text":
        request.text = _decoded(content)
    else:
        row = _load(content)
        request.MergeFrom(_parse(type(request), {"row": row}))
    return request


def require_bare_text(kind: str, content: bytes) -> None:
    """Refuses a text in a wrapping that its type does not declare, which the model would read."""
    is_field = kind == "application/x-www-form-urlencoded" and content.startswith(b"text=")
    if is_field or _TEXT_IN_JSON.match(content[:_MOST_WRAPPING]):
        raise unsupported_type(
            "The body is the text itself, with no `text=` or JSON around it. For JSON, send the "
            "header `Content-Type: application/json`; for a form, use curl's -F."
        )


def _decoded(content: bytes) -> str:
    # Before it is decoded, which is on the event loop. No character takes over four bytes.
    if len(content) > 4 * (MAX_TEXT_CHARACTERS + 1):
        raise InvalidInputError(
            f"The text has {len(content):,} bytes, and at most {MAX_TEXT_CHARACTERS:,} characters "
            "are taken. Send the part that the model should read.",
            reason="TEXT_TOO_LARGE",
            field="text",
        )
    # Windows' programs save "Unicode" as UTF-16, with a byte-order mark.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise _malformed("the model takes a text, and this is not one in UTF-8") from None


def _load(content: bytes) -> dict[str, Any]:
    is_long = len(content) > _MOST_VALUES
    if is_long and content.count(b",") + content.count(b"[") > _MOST_VALUES:
        raise LimitError(
            f"The JSON has over {_MOST_VALUES:,} values. Send fewer in one request.",
            reason="REQUEST_TOO_LARGE",
        )
    try:
        fields = json.loads(content or b"{}", object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise _malformed(f"it is not JSON ({error})") from None
    if not isinstance(fields, dict):
        raise _malformed("it is not a JSON object")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise _malformed("an object in it has one name twice")
    return fields


def _parse(request_type: type[Message], fields: dict[str, Any]) -> Message:
    request: Any = request_type()
    # protobuf's reader copies a picture several times, and passes over what is not base64.
    is_only_input = fields.keys().isdisjoint(("features", "pixels", "text", "signal", "graph"))
    if is_only_input and isinstance(fields.get("image"), str) and hasattr(request, "image"):
        request.image = _from_base64(fields.pop("image"))
    try:
        return json_format.ParseDict(fields, request)  # type: ignore[no-any-return]
    except (json_format.ParseError, ValueError, TypeError, OverflowError, SystemError) as error:
        raise _malformed(" ".join(str(error)[:600].split()).rstrip(".")) from None


def _from_base64(text: str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        pass
    try:  # It may be unpadded, in lines, or in the alphabet for URLs.
        bare = "".join(text.split()).rstrip("=")
        return base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)
    except ValueError:
        raise _malformed("its `image` is not base64") from None


def _malformed(cause: str) -> InvalidInputError:
    return InvalidInputError(f"The request cannot be read: {cause}.", reason="MALFORMED_REQUEST")
