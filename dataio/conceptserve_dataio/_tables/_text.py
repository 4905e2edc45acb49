"""Opens a text file that a user saved."""

import codecs
import io
import logging
import re
from pathlib import Path

from conceptserve_runtime._common import InvalidInputError, quoted, read_file

_log = logging.getLogger(__name__)

_ADVICE = "If that is wrong, name its encoding, as in --encoding cp1250."
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16's, which it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UTF8_LETTER = re.compile(rb"[\xc3-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}")


def open_text(
    path: Path, content: bytes | None = None, encoding: str | None = None
) -> io.TextIOWrapper:
    """A file's text: in the encoding that it declares, or else `encoding`, or else UTF-8.

    Bytes that are not UTF-8 are read as Excel saves them in western Europe, with a notice.
    """
    content = read_file(path) if content is None else content
    named = _evident_encoding(content) or encoding
    fault = _first_fault(content, named or "utf-8")
    # A file with UTF-8 letters in one row and Windows-1252 in another has no right reading.
    if fault is not None and not named and not _UTF8_LETTER.search(content):
        named, fault = "cp1252", _first_fault(content, "cp1252")
        if fault is None:
            _log.warning("%s is not UTF-8, so it was read as Windows-1252. %s", path, _ADVICE)
    if fault is not None:
        line = content.count(b"\n", 0, fault) + 1
        problem = f"not in {encoding}" if encoding else "not in the encoding of the rest"
        raise InvalidInputError(
            f"{path} cannot be read: line {line} is not text, or {problem}. "
            "Save the file as UTF-8, or name its encoding with --encoding.",
            reason="TEXT_UNREADABLE",
        )
    return io.TextIOWrapper(io.BytesIO(content), named or "utf-8", newline="")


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
        io.TextIOWrapper(io.BytesIO(content), encoding, newline="").read()
    except UnicodeError as error:
        return getattr(error, "start", 0)
    except (LookupError, ValueError):
        raise InvalidInputError(
            f"There is no encoding {quoted(encoding)}. Some are utf-8, cp1250, cp1251 and cp932.",
            reason="UNKNOWN_ENCODING",
        ) from None
    return None
