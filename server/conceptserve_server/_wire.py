"""Protobuf's wire format, for bytes that would otherwise be parsed only to be written again."""

from functools import lru_cache


def length_delimited(field: int, content: bytes) -> bytes:
    """A field, numbered under 16, that holds a message, text or packed numbers."""
    return _header(field, len(content)) + content


def varint(number: int) -> bytes:
    """A number that is not negative, seven bits to a byte."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


@lru_cache(maxsize=1024)
def _header(field: int, size: int) -> bytes:
    return bytes([field << 3 | 2]) + varint(size)
