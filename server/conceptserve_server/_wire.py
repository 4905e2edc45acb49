"""Protobuf's wire format, for bytes that would otherwise be parsed only to be written again."""

from functools import lru_cache


def length_delimited(field: int, content: bytes) -> bytes:
    """A field, numbered under 16, that holds a message, text or packed numbers."""
    return _header(field, len(content)) + content


@lru_cache(maxsize=1024)
def _header(field: int, size: int) -> bytes:
    header = [field << 3 | 2]
    while size > 127:
        header.append(size & 127 | 128)
        size >>= 7
    return bytes([*header, size])
