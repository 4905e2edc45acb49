"""Messages to and from a helper process: JSON and raw bytes, and so nothing that can run."""

import json
import struct
from typing import IO, Any

_LENGTHS = struct.Struct("<IQ")


def send(pipe: IO[bytes], fields: dict[str, Any], payload: bytes = b"") -> None:
    """Writes one message."""
    text = json.dumps(fields).encode()
    pipe.write(_LENGTHS.pack(len(text), len(payload)) + text)
    pipe.write(payload)
    pipe.flush()


def receive(pipe: IO[bytes]) -> tuple[dict[str, Any], bytes]:
    """Reads one message, or raises EOFError."""
    text_length, payload_length = _LENGTHS.unpack(_read(pipe, _LENGTHS.size))
    return json.loads(_read(pipe, text_length)), _read(pipe, payload_length)


def _read(pipe: IO[bytes], length: int) -> bytes:
    if len(content := pipe.read(length)) < length:
        raise EOFError
    return content
