"""Finds out how a text file is encoded."""

import codecs
import io
import re
from pathlib import Path

from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._model import read_file

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}")


def open_text(path: Path, content: bytes | None = None) -> io.TextIOWrapper:
    """A file's text: UTF-8, UTF-16 or UTF-32, or else Windows-1252, as Excel saves it."""
    content = read_file(path) if content is None else content
    encoding = _evident_encoding(content)
    fault = _first_fault(content, encoding or "utf-8")
    # A file with UTF-8 letters in one row and Windows-1252 in another has no right reading.
    if fault is not None and not encoding and not _UTF8_LETTER.search(content):
        encoding, fault = "cp1252", _first_fault(content, "cp1252")
    if fault is not None:
        line = content.count(b"\n", 0, fault) + 1
        raise InvalidInputError(
            f"{path} cannot be read: line {line} is not text, or not in the encoding of the rest. "
            "Save the file as UTF-8.",
            reason="TEXT_UNREADABLE",
        )
    return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8", newline="")


def _evident_encoding(content: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if content.startswith(mark):
            return encoding
    start = content[:256]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    return None


def _first_fault(content: bytes, encoding: str) -> int | None:
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        return error.start
    return None
