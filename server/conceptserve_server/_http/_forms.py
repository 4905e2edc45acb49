"""Reads a `multipart/form-data` body, which carries an input that is more than one file."""

import math
from typing import Any, NamedTuple

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from conceptserve_runtime._common import InvalidInputError
from conceptserve_server._service import MOST_SIGNAL_PARTS


class Part(NamedTuple):
    """One field or file of a form."""

    name: str
    #: Empty for a field.
    file_name: str
    content: bytes


def form_boundary(content_type: str) -> bytes | None:
    """Returns what divides a form's parts, if this is the type of a form."""
    kind, options = parse_options_header(content_type)
    return options.get(b"boundary") if kind.lower() == b"multipart/form-data" else None


def read_form(boundary: bytes, content: bytes) -> list[Part]:
    """Returns the parts in order."""
    parts: list[Part] = []
    ends: list[bool] = []

    def add(name: bytes | None, file_name: bytes | None, value: bytes | None) -> None:
        if len(parts) > MOST_SIGNAL_PARTS:
            raise FormParserError(f"it has over {MOST_SIGNAL_PARTS} parts")
        names = ((each or b"").decode(errors="replace") for each in (name, file_name))
        parts.append(Part(next(names), next(names), value or b""))

    def add_file(file: Any) -> None:
        add(file.field_name, file.file_name, file.file_object.getvalue())

    try:
        parser = FormParser(
            "multipart/form-data",
            lambda field: add(field.field_name, None, field.value),
            add_file,
            lambda: ends.append(True),
            boundary,
            config={"MAX_MEMORY_FILE_SIZE": math.inf},  # No input may be left on the disk.
        )
        parser.write(content)
        if not ends:
            raise FormParserError("it is cut short")
    except FormParserError as error:
        message = f"The form cannot be read: {str(error)[:200].rstrip('.')}."
        raise InvalidInputError(message, reason="MALFORMED_REQUEST") from None
    return parts
