"""Reads the files of an input: a picture, a graph, or a signal, which may be several."""

import errno
import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, Protocol, runtime_checkable

import grpc

from conceptserve._results import ConceptServeError, invalid
from conceptserve._transport import MAX_MESSAGE_BYTES

_SUFFIX = re.compile(r"\.\w+")


@runtime_checkable
class Array(Protocol):
    """What the client uses of a NumPy array, so that it need not import NumPy."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @property
    def dtype(self) -> Any:
        """The type of the samples."""

    def astype(self, dtype: Any, /) -> Any:
        """Returns the array in another type."""


Image = str | os.PathLike[str] | bytes | bytearray | memoryview | Array
#: As an image, or as several files' bytes by name.
Signal = Image | Mapping[str, bytes]
#: A path, a file's bytes, or what `networkx.node_link_data` returns.
Graph = str | os.PathLike[str] | bytes | Mapping[str, Any]


def file_bytes(given: object, field: str) -> bytes:
    """Returns the content of a file that is given as its path or as its bytes."""
    if isinstance(given, str | os.PathLike):
        content = _read(Path(given), field)
    elif isinstance(given, bytes | bytearray | memoryview):
        content = bytes(given)
    else:
        forms = f"is a path, bytes or a NumPy array, not {type(given).__name__}."
        message = f"An image {forms} For a table model, use `features=`."
        raise invalid(
            f"A signal {forms}" if field == "signal" else message, "WRONG_INPUT_KIND", field
        )
    require_sendable(len(content), field)
    return content


def graph_bytes(given: Graph) -> bytes:
    """Returns the content of a graph's file."""
    if not isinstance(given, str | os.PathLike | bytes | bytearray | memoryview):
        try:  # NumPy's and PyTorch's numbers become Python's.
            given = json.dumps(given, default=lambda value: value.tolist()).encode()
        except (AttributeError, TypeError, ValueError):
            message = (
                "A graph is a path, bytes, or what `networkx.node_link_data` returns, with only "
                "numbers and texts in it."
            )
            raise invalid(message, "WRONG_INPUT_KIND", "graph") from None
    return file_bytes(given, "graph")


def wfdb_header(given: object) -> Path | None:
    """Finds the header of a WFDB record, from either of its files or from their name alone."""
    if not isinstance(given, str | os.PathLike):
        return None
    suffix = (path := Path(given)).suffix.lower()
    if suffix == ".hea":
        return path
    return _beside(path, f"{path.stem}.hea") if suffix in ("", ".dat", ".mat") else None


def signal_files(given: Signal) -> dict[str, bytes]:
    """Returns a recording's files by name. The server says if one that it needs is missing."""
    if isinstance(given, Array):
        return {"": _npy(given)}
    if isinstance(given, Mapping):
        sources: dict[str, object] = dict(given)
    elif header := wfdb_header(given):
        sources = {header.name: (content := file_bytes(header, "signal"))}
        lines = (line.partition(b"#")[0].split() for line in content.splitlines())
        for listed, *_ in list(filter(None, lines))[1:]:
            # Without its folders: a header from elsewhere must not choose what is uploaded.
            if path := _beside(header, PureWindowsPath(listed.decode(errors="ignore")).name):
                sources.setdefault(path.name, path)
    else:
        sources = {Path(given).name if isinstance(given, str | os.PathLike) else "": given}
    files: dict[str, bytes] = {}
    for name, source in sources.items():
        files[name] = file_bytes(source, "signal")
        require_sendable(sum(map(len, files.values())), "signal")
    return files


def require_sendable(size: int, field: str) -> None:
    """Raises for more bytes than any server takes."""
    if size > MAX_MESSAGE_BYTES:
        raise ConceptServeError(
            f"The {'image' if field == 'pixels' else field} is larger than the "
            f"{MAX_MESSAGE_BYTES >> 20} MiB that a request can hold.",
            code=grpc.StatusCode.RESOURCE_EXHAUSTED,
            reason="REQUEST_TOO_LARGE",
            field=field,
        )


def _beside(path: Path, name: str) -> Path | None:
    """Finds a neighbour, whose suffix Windows may have changed the case of."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    spellings = (path.parent / (stem + end) for end in (suffix, suffix.upper(), suffix.lower()))
    return next(filter(os.path.isfile, spellings), None)


def _npy(array: Array) -> bytes:
    """Writes an array as `numpy.save` does."""
    if array.dtype.kind not in "fiu":
        message = f"A signal's samples are numbers, not {array.dtype.name}."
        raise invalid(message, "SIGNAL_UNREADABLE", "signal")
    require_sendable(math.prod(array.shape) * array.dtype.itemsize, "signal")
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": tuple(array.shape)}
    header = repr(fields).encode()
    header += b" " * (-(len(header) + 11) % 64) + b"\n"
    samples: bytes = array.astype(array.dtype).tobytes()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + samples


def _read(path: Path, field: str) -> bytes:
    try:
        with path.open("rb") as file:
            # `read(n)` reserves n bytes first, so ask for the most only where the size is unknown.
            size = os.fstat(file.fileno()).st_size or MAX_MESSAGE_BYTES
            require_sendable(size, field)
            return file.read(size + 1)
    except OSError as error:
        is_text = " " in path.name and not _SUFFIX.fullmatch(path.suffix)
        # A whole note is not repeated, since errors end up in logs.
        name = f"{str(path)[:60]}..." if error.errno == errno.ENAMETOOLONG else path
        hint = " To send a text, use `text=`." if is_text else ""
        if not isinstance(error, FileNotFoundError):
            message = f"{name} cannot be read: {error.strerror}.{hint}"
            raise invalid(message, "FILE_UNREADABLE", field) from None
        raise ConceptServeError(
            f"There is no file {name}.{hint}",
            code=grpc.StatusCode.NOT_FOUND,
            reason="FILE_NOT_FOUND",
            field=field,
        ) from None
