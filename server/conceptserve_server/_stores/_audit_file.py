"""The audit log's file. Format 1 is a JSON object a line, each sealed onto the one before:

    {"format":1,"number":N,"time":"...",...,"seal":"HEX"}

`number` counts from 1. `seal` is the SHA-256, or with a key the HMAC-SHA-256, of the previous
line's seal (in hexadecimal; nothing for the first) followed by this line up to `,"seal"`.
The key may change from one record to the next. Blank lines and the kind of line end do not count.

A new field needs no new format: readers pass over fields that they do not know, and must do without
those that an earlier server did not write. A server refuses a log of a later format than its own.
"""

import contextlib
import hashlib
import hmac
import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from conceptserve_runtime._common import PreconditionError

FORMAT_VERSION = 1
_SEAL_START, _SEAL_END = b',"seal":"', b'"}'
_SEAL_LENGTH = len(_SEAL_START) + 64 + len(_SEAL_END)
_LINE_START = b'{"format":'
# What an editor, or a power cut, leaves after a record.
_PADDING = b"\0 \t\r\n"
_WHOLE_SEAL = re.compile(_SEAL_START + b"[0-9a-f]{64}" + _SEAL_END)

Record = dict[str, Any]


class AuditError(PreconditionError):
    """The log is not as the server wrote it."""

    reason = "AUDIT_LOG_DAMAGED"


class Bookmark:
    """Where a writer's last record is, by which it notices that its log has gone or been cut."""

    def __init__(self, on_loss: Callable[[Record], object]) -> None:
        self._on_loss = on_loss
        # Kept open, since only its count of links tells a deleted file from one that was moved.
        self._file: int | None = None
        self._end, self._number, self._seal = 0, 0, b""

    def is_in(self, file: int) -> bool:
        """Whether the record is where it was written, or there is none yet."""
        start = self._end - len(self._seal + _SEAL_END) - 1
        return not self._seal or os.pread(file, len(self._seal), start) == self._seal

    def notice(self, file: int) -> Record | None:
        """Returns the record that says what became of the earlier log, if `file` is not that."""
        if self._file is None or self.is_in(file):
            return None
        if os.path.sameopenfile(self._file, file):
            fate = "cut"
        else:
            fate = "moved" if os.fstat(self._file).st_nlink else "deleted"
        return {
            "event": "new_log",
            "earlier_log": fate,
            "anchor": f"{self._number}:{self._seal.decode()}",
        }

    def move(self, file: int, number: int, seal: bytes, notice: Record | None) -> None:
        """Marks the record that now ends `file`."""
        self.close()
        self._file, self._end, self._number, self._seal = (
            os.dup(file),
            os.fstat(file).st_size,
            number,
            seal,
        )
        if notice and notice["earlier_log"] != "moved":
            self._on_loss(notice)

    def close(self) -> None:
        """Lets go of the file."""
        if self._file is not None:
            os.close(self._file)
            self._file = None


def append(
    path: Path,
    records: Sequence[Mapping[str, object]],
    *keys: bytes | None,
    bookmark: Bookmark | None = None,
) -> None:
    """Adds records, sealed with the first key, and syncs them. Processes take turns."""
    import fcntl

    # Opened each time, so that a log which was moved away is followed by a new one.
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        notice = bookmark.notice(file) if bookmark else None
        if not (records := [notice, *records] if notice else records):
            return
        end, number, seal = _resume(file, path, keys)
        time, lines = datetime.now(UTC).isoformat(timespec="microseconds"), bytearray()
        for record in records:
            number += 1
            fields = {"format": FORMAT_VERSION, "number": number, "time": time, **record}
            body = json.dumps(fields, separators=(",", ":")).encode()[:-1]
            seal = _seal(seal, body, keys[0])
            lines += body + _SEAL_START + seal + _SEAL_END + b"\n"
        try:
            while lines:
                del lines[: os.write(file, lines)]
            os.fsync(file)
            if end == 0:
                _sync_folder(path.parent)
        except OSError:
            with contextlib.suppress(OSError):
                os.ftruncate(file, end)
            raise
        if bookmark:
            bookmark.move(file, number, seal, notice)
    finally:
        with contextlib.suppress(OSError):  # The bookmark's copy would keep the lock.
            fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def read_verified(path: Path, *keys: bytes | None) -> Iterator[Record]:
    """Yields each record, and raises at one that is not as written. An unfinished line is none."""
    seal, number = b"", 0
    with path.open("rb") as file:
        for position, written in enumerate(file, start=1):
            line, where = _unpadded(written), f"Line {position} of {path}"
            if not line or (not written.endswith(b"\n") and _is_unfinished(line)):
                continue
            record, number = _parse(line, where), number + 1
            if record["number"] == 1 != number:
                raise AuditError(
                    f"{where} holds record 1: a record was moved, or two logs "
                    "were joined. Keep each log in a file of its own."
                )
            if record["number"] != number:
                raise AuditError(
                    f"{where} holds record {record['number']}: "
                    "a record was removed, added or moved."
                )
            if not (seal := _checked_seal(line, seal, keys)):
                hint = "the log has another key" if number == 1 else "has a key that was not given"
                raise AuditError(f"Record {number} of {path} was edited, or {hint}.")
            yield record


def _resume(file: int, path: Path, keys: Sequence[bytes | None]) -> tuple[int, int, bytes]:
    """Where the last record's line ends, with its number and seal. Drops whatever follows it."""
    size, span = os.fstat(file).st_size, 4096
    while True:
        tail = os.pread(file, span, start := max(0, size - span))
        finished, _, unfinished = tail.rpartition(b"\n")
        kept = (finished if _is_unfinished(_unpadded(unfinished)) else tail).rstrip(_PADDING)
        lines = list(filter(None, map(_unpadded, kept.split(b"\n"))))
        if len(lines) > 2 or not start:
            break
        span *= 4
    number, seal, end = 0, b"", 0
    if lines:
        number = _parse(lines[-1], f"The last line of {path}")["number"]
        before = lines[-2][-_SEAL_LENGTH:][len(_SEAL_START) : -2] if len(lines) > 1 else b""
        if not (seal := _checked_seal(lines[-1], before, keys)):
            raise AuditError(
                f"The last record of {path} was edited, or has another `audit_key`. To change "
                "the key, list the new one and then the old one in `audit_keys_file`."
            )
        end = start + len(kept) + 1
    # An unfinished line's writer died, so its call was never answered.
    if tail[len(kept) :] != b"\n" * bool(lines):
        os.ftruncate(file, max(0, end - 1))
        os.write(file, b"\n" * bool(lines))
    return end, number, seal


def _unpadded(line: bytes) -> bytes:
    return line.rstrip(_PADDING).removeprefix(BOM_UTF8)


def _checked_seal(line: bytes, previous: bytes, keys: Sequence[bytes | None]) -> bytes:
    """The line's seal, if one of the keys made it; or else nothing."""
    seals = (_seal(previous, line[:-_SEAL_LENGTH], key) for key in keys)
    return next((s for s in seals if line.endswith(_SEAL_START + s + _SEAL_END)), b"")


def _is_unfinished(line: bytes) -> bool:
    return _LINE_START.startswith(line[: len(_LINE_START)]) and not _WHOLE_SEAL.search(line)


def _parse(line: bytes, where: str) -> Record:
    try:
        record: Record = json.loads(line)
        if record["format"] > FORMAT_VERSION:
            raise AuditError(f"{where} has format {record['format']}. Upgrade conceptserve.")
        if type(record["number"]) is int and type(record["seal"]) is str:
            return record
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise AuditError(f"{where} is not an audit record.")


def _seal(previous: bytes, body: bytes, key: bytes | None) -> bytes:
    content = previous + body
    digest = hmac.digest(key, content, "sha256") if key else hashlib.sha256(content).digest()
    return digest.hex().encode()


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
