"""Files of secrets that an operator changes while the server runs."""

import logging
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import SecretStr

from conceptserve_runtime._common import PreconditionError
from conceptserve_server._process import SAVE_AS_UTF8, Settings

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
SHORTEST_KEY = 16


class WatchedFiles(Generic[Value]):
    """The `value` that `parse` makes of some files' bytes, which `refresh` keeps up to date.

    `parse` raises ValueError for what it cannot use, without quoting a secret.
    """

    def __init__(self, parse: Callable[..., Value], *paths: Path) -> None:
        self._parse = parse
        self._paths = paths
        self._names = ", ".join(map(str, paths))
        #: Why the files, as they are now, are not the ones in use.
        self.problem = ""
        try:
            self._contents = [path.read_bytes() for path in paths]
            self.value = parse(*self._contents)
        except (OSError, ValueError) as error:
            raise PreconditionError(self._explain(error), reason="KEY_FILE_UNUSABLE") from None

    def refresh(self) -> None:
        """Takes up a change. A broken or half-written file leaves the last good value."""
        try:
            contents = [path.read_bytes() for path in self._paths]
            if contents != self._contents:
                self.value, self._contents = self._parse(*contents), contents
                logger.info("Reloaded %s.", self._names)
            self.problem = ""
        except (OSError, ValueError) as error:
            if (problem := self._explain(error)) != self.problem:
                logger.error("%s What was loaded before stays in use.", problem)
            self.problem = problem

    def _explain(self, error: Exception) -> str:
        if isinstance(error, OSError):
            return f"{error.filename} cannot be read: {error.strerror}."
        return f"{self._names} cannot be used: {error}."


def numbered_lines(content: bytes) -> list[tuple[int, bytes]]:
    """Returns the lines that are neither empty nor comments, with any byte-order mark."""
    lines = enumerate(map(bytes.strip, content.splitlines()), start=1)
    return [(number, line) for number, line in lines if unmarked(line)[:1] not in (b"", b"#")]


def unmarked(content: bytes) -> bytes:
    """Removes byte-order marks, of which files that were joined have one each."""
    return content.replace(BOM_UTF8, b"").strip()


def require_narrow_text(content: bytes, subject: str = "it") -> None:
    """Refuses UTF-16, which would otherwise be blamed on some line, or pass as other keys."""
    if b"\0" in content:
        raise ValueError(f"{subject} is not UTF-8 text. {SAVE_AS_UTF8}")


def read_state_keys(settings: Settings) -> WatchedFiles[list[bytes]]:
    """Returns the keys for states: the first signs, and any of them verifies. There may be none."""
    if settings.state_keys_file:
        return WatchedFiles(_parse_state_keys, settings.state_keys_file)
    key = settings.state_key
    return WatchedFiles(lambda: [key.get_secret_value().encode()] if key else [])


def _parse_state_keys(content: bytes) -> list[bytes]:
    if not (lines := numbered_lines(content)):
        raise ValueError("it has no key")
    for number, key in lines:
        if len(key) < SHORTEST_KEY:
            require_narrow_text(content)
            raise ValueError(f"the key on line {number} has under {SHORTEST_KEY} characters")
    if b"\0" in content:  # Not refused, since states may have been signed with these very bytes.
        logger.warning(
            "`state_keys_file` is not UTF-8 text, so its bytes are the keys. %s.", SAVE_AS_UTF8
        )
    saved = [key for _, key in lines]
    # A server that took the byte-order mark for part of its key signed states with that.
    return list(dict.fromkeys([*map(unmarked, saved), *saved]))


def read_audit_keys(key: SecretStr | None, file: Path | None) -> WatchedFiles[list[bytes | None]]:
    """Returns the audit log's keys: the first seals, and any verifies. None stands for no key."""
    given: list[bytes | None] = [key.get_secret_value().encode()] if key else []
    if file:
        return WatchedFiles(lambda content: [*_parse_audit_keys(content), *given], file)
    return WatchedFiles(lambda: given or [None])


def _parse_audit_keys(content: bytes) -> list[bytes]:
    require_narrow_text(content)
    return _parse_state_keys(content.replace(BOM_UTF8, b""))
