"""The audit log's file. Format 1 is a JSON object a line, each sealed onto the one before:

    {"format":1,"number":N,"time":"...",...,"seal":"HEX"}

`number` counts from 1. `seal` is the SHA-256, or with a key the HMAC-SHA-256, of the previous
line's seal (in hexadecimal; nothing for the first) followed by this line up to `,"seal"`.

A new field needs no new format: readers pass over fields that they do not know, and must do without
those that an earlier server did not write. A server refuses a log of a later format than its own.
"""

import contextlib
import hashlib
import hmac
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from conceptserve_runtime._common import PreconditionError

FORMAT_VERSION = 1
_SEAL_START, _SEAL_END = b',"seal":"', b'"}'
_SEAL_LENGTH = len(_SEAL_START) + 64 + len(_SEAL_END)
_LINE_START = b'{"format":'
_WHOLE_SEAL = re.compile(_SEAL_START + b"[0-9a-f]{64}" + _SEAL_END)

Record = dict[str, Any]


class AuditError(PreconditionError):
    """The log is not as the server wrote it."""

    reason = "AUDIT_LOG_DAMAGED"


def append(path: Path, records: Sequence[Mapping[str, object]], key: bytes | None) -> None:
    """Adds records, and syncs them to disk. Processes take turns, so they make one chain."""
    import fcntl

    # Opened each time, so that a log which was moved away is followed by a new one.
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        end, number, seal = _resume(file, path, key)
        time, lines = datetime.now(UTC).isoformat(timespec="microseconds"), bytearray()
        for record in records:
            number += 1
            fields = {"format": FORMAT_VERSION, "number": number, "time": time, **record}
            body = json.dumps(fields, separators=(",", ":")).encode()[:-1]
            seal = _seal(seal, body, key)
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
    finally:
        os.close(file)


def read_verified(path: Path, key: bytes | None) -> Iterator[Record]:
    """Yields each record, and raises at one that is not as written. An unfinished line is none."""
    seal = b""
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n") and _is_unfinished(line):
                return
            line = line.removesuffix(b"\n")
            record = _parse(line, f"Line {number} of {path}")
            if record["number"] == 1 != number:
                raise AuditError(
                    f"Line {number} of {path} holds record 1: a record was moved, or two logs "
                    "were joined. Keep each log in a file of its own."
                )
            if record["number"] != number:
                raise AuditError(
                    f"Line {number} of {path} holds record {record['number']}: "
                    "a record was removed, added or moved."
                )
            seal = _seal(seal, line[:-_SEAL_LENGTH], key)
            if line[-_SEAL_LENGTH:] != _SEAL_START + seal + _SEAL_END:
                hint = ", or the log has another key" if number == 1 else ""
                raise AuditError(f"Record {number} of {path} was edited{hint}.")
            yield record


def _resume(file: int, path: Path, key: bytes | None) -> tuple[int, int, bytes]:
    """Where the last whole line ends, with its number and seal. Drops an unfinished line."""
    size, span = os.fstat(file).st_size, 4096
    while (tail := os.pread(file, span, max(0, size - span))).count(b"\n") < 3 and span < size:
        span *= 4
    *lines, unfinished = tail.split(b"\n")
    lacks_newline = not _is_unfinished(unfinished)
    if lacks_newline:
        lines.append(unfinished)
    number, seal = 0, b""
    if lines:
        last = _parse(lines[-1], f"The last line of {path}")
        number, seal = last["number"], last["seal"].encode()
        before = lines[-2][-_SEAL_LENGTH:][len(_SEAL_START) : -2] if len(lines) > 1 else b""
        if _seal(before, lines[-1][:-_SEAL_LENGTH], key) != seal:
            raise AuditError(f"The last record of {path} was edited, or has another `audit_key`.")
    if lacks_newline:
        return size + os.write(file, b"\n"), number, seal
    if unfinished:  # Its writer died, so its call was never answered.
        os.ftruncate(file, size - len(unfinished))
    return size - len(unfinished), number, seal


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
