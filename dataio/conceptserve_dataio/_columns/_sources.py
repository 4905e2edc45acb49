"""Where one row's image, text, signal or graph is, and reading it as a model takes it."""

import hashlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from conceptserve_runtime._common import InvalidInputError, read_file
from conceptserve_runtime._inputs import (
    MAX_PIXELS,
    Channel,
    Graph,
    InputKind,
    Prepared,
    Recording,
    read_channels,
    read_graph,
    recording_files,
)


class Source(Protocol):
    """One row's input, which stays where it is until it is needed. An error names its place."""

    def __hash__(self) -> int: ...

    def prepare(self, kind: InputKind) -> Prepared:
        """Reads it as a model of that kind does."""

    def stamp(self) -> Hashable:
        """Returns something quick to find, which changes when the input does."""

    def digest(self) -> Hashable:
        """Returns something that depends on its content, and not on where it is."""


@dataclass(frozen=True, slots=True)
class PictureFile:
    """A picture's file, and its frame if it has several."""

    path: Path
    frame: int | None

    def __str__(self) -> str:
        return str(self.path)

    def prepare(self, kind: InputKind) -> Prepared:
        content = read_file(self.path)
        with _naming(self):
            return kind.prepare(content, self.frame, MAX_PIXELS, None)

    def stamp(self) -> Hashable:
        return _stamp(self.path) if self.frame is None else (*_stamp(self.path), self.frame)

    def digest(self) -> Hashable:
        return hashlib.sha256(read_file(self.path)).digest(), self.frame


@dataclass(frozen=True, slots=True)
class TextCell:
    """A text in a table."""

    text: str = field(repr=False)
    table: Path
    row: int

    def __str__(self) -> str:
        return f"{self.table}, row {self.row}"

    def prepare(self, kind: InputKind) -> Prepared:
        with _naming(self):
            return kind.prepare(self.text, None, MAX_PIXELS, None)

    def stamp(self) -> Hashable:
        return self.digest()

    def digest(self) -> Hashable:
        return hashlib.sha256(self.text.encode()).digest()


@dataclass(frozen=True, slots=True)
class SignalFile:
    """A recording's file, and what its row says about it."""

    path: Path
    rate: float | None = None
    channels: tuple[str, ...] = ()
    unit: str = ""

    def __str__(self) -> str:
        return str(self.path)

    def prepare(self, kind: InputKind) -> Prepared:
        with _naming(self):
            return kind.prepare(self._recording(), None, MAX_PIXELS, None)

    def read_channels(self) -> list[Channel]:
        """Reads its channels as they are stored."""
        with _naming(self):
            return read_channels(self._recording())

    def stamp(self) -> Hashable:
        return *map(_stamp, recording_files(self.path)), self.rate, self.channels, self.unit

    def digest(self) -> Hashable:
        files = (hashlib.sha256(content).digest() for _, content in self._recording().files)
        return *files, self.rate, self.channels, self.unit

    def _recording(self) -> Recording:
        return Recording.read(self.path, rate=self.rate, channels=self.channels, unit=self.unit)


@dataclass(frozen=True, slots=True)
class GraphFile:
    """A graph's file."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def prepare(self, kind: InputKind) -> Prepared:
        content = read_file(self.path)
        with _naming(self):
            return kind.prepare(content, None, MAX_PIXELS, None)

    def read(self) -> Graph:
        """Reads it as it is stored."""
        content = read_file(self.path)
        with _naming(self):
            return read_graph(content)

    def stamp(self) -> Hashable:
        return _stamp(self.path)

    def digest(self) -> Hashable:
        return hashlib.sha256(read_file(self.path)).digest()


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{source}: {error}", reason=error.reason) from None


def _stamp(path: Path) -> tuple[str, int, int]:
    if not path.is_file():
        return str(path), 0, 0  # Reading it gives the error.
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
