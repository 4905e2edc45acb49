"""A recording as a caller gives it: its files, and what they may not say themselves."""

import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Self

import numpy as np

from conceptserve_runtime._common import InvalidInputError, quoted, read_file

#: The most that a recording's files may hold together.
MAX_SIGNAL_BYTES = 16 << 20
#: How the files that stand for a recording are named. A WFDB record goes by its header.
SIGNAL_SUFFIXES = (".hea", ".edf", ".bdf", ".csv", ".tsv", ".txt", ".npy", ".npz")
# No real header, nor line of one, is longer.
_HEADER_BYTES, _LINE = 1 << 18, 255
_WFDB_DATA_SUFFIXES = ("", ".dat", ".mat")


@dataclass(frozen=True)
class Recording:
    """A signal of one or more channels, as WFDB, EDF, CSV or NumPy files.

    Attributes:
        files: Each file's name and content. A WFDB record is its header and its signal files.
        rate: The samples a second, for a file that does not say. By default the model's.
        channels: The channels' names in order, for a file with none. By default the model's.
        unit: That of the values, such as "uV", for a file that does not say. By default the
            model's.
    """

    files: tuple[tuple[str, bytes], ...] = field(repr=False)
    rate: float | None = None
    channels: tuple[str, ...] = ()
    unit: str = ""

    @classmethod
    def read(
        cls,
        path: str | os.PathLike[str],
        *,
        rate: float | None = None,
        channels: tuple[str, ...] = (),
        unit: str = "",
    ) -> Self:
        """Reads a file. For a WFDB record, give either of its files, or their name alone."""
        paths = recording_files(Path(path))
        require_size(sum(each.stat().st_size for each in paths if each.is_file()))
        files = tuple((each.name, read_file(each)) for each in paths)
        return cls(files, rate, tuple(channels), unit)

    @classmethod
    def of(
        cls, given: object, rate: float | None = None, channels: Sequence[str] = (), unit: str = ""
    ) -> "Recording":
        """Takes a path, one file's bytes or an array."""
        if isinstance(given, cls):
            return given
        channels = channel_names(channels) if isinstance(channels, str) else channels
        if isinstance(given, str | os.PathLike):
            return cls.read(given, rate=rate, channels=tuple(channels), unit=unit)
        if isinstance(given, np.ndarray) and not given.dtype.hasobject:
            require_size(given.nbytes)
            np.save(file := io.BytesIO(), given, allow_pickle=False)
            given = file.getvalue()
        if not isinstance(given, bytes):
            problem = f"is a path, a file's bytes or an array of numbers, not {quoted(given)}."
            raise refusal(problem, "WRONG_INPUT_KIND")
        return cls((("", given),), rate, tuple(channels), unit)


def channel_names(text: str) -> tuple[str, ...]:
    """The names in a text such as "I;II;V1" or "I, II, V1"."""
    return tuple(filter(None, map(str.strip, text.split(";" if ";" in text else ","))))


def recording_files(path: Path) -> list[Path]:
    """The file itself; or a WFDB header, and those of its signal files that lie beside it."""
    if path.suffix.lower() in _WFDB_DATA_SUFFIXES and path.name:
        path = _beside(path, f"{path.stem}.hea") or path
    if not is_header(path.name) or not path.is_file() or path.stat().st_size > MAX_SIGNAL_BYTES:
        return [path]
    names = dict.fromkeys(base_name(line.split()[0]) for line in header_lines(read_file(path))[1:])
    return [path, *filter(None, (_beside(path, name) for name in names))]


def is_header(name: str) -> bool:
    """Whether a file is named as a WFDB header."""
    return name.lower().endswith(".hea")


def header_lines(content: bytes) -> list[str]:
    """A WFDB header's lines, in ASCII. Its comments often hold the diagnosis, and are dropped."""
    # Micro in UTF-8 and in Latin-1. Dropping it with the other letters would turn uV into V.
    text = re.sub(rb"\xc2\xb5|\xce\xbc|\xb5", b"u", content[:_HEADER_BYTES]).decode(
        "ascii", "ignore"
    )
    lines = (line[:_LINE].partition("#")[0].split() for line in re.split(r"[\r\n]+", text))
    return [" ".join(words) for words in lines if words]


def base_name(name: str) -> str:
    """A file's name without its folders, so that a header can point nowhere else."""
    return PureWindowsPath(name).name


def require_size(size: int) -> None:
    """Refuses files that are too large together."""
    if size > MAX_SIGNAL_BYTES:
        raise refusal(
            f"has {size / 2**20:.1f} MiB, and at most {MAX_SIGNAL_BYTES >> 20} MiB are read. "
            "Cut out the stretch that the model should see.",
            "SIGNAL_TOO_LARGE",
        )


def refusal(problem: str, reason: str = "SIGNAL_UNREADABLE") -> InvalidInputError:
    """Makes the error for a recording. `problem` completes "The recording ..."."""
    return InvalidInputError(f"The recording {problem}", reason=reason, field="signal")


def _beside(path: Path, name: str) -> Path | None:
    """Finds a neighbour, whose suffix Windows may have changed the case of."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    spellings = (path.parent / (stem + end) for end in (suffix, suffix.upper(), suffix.lower()))
    return next(filter(os.path.isfile, spellings), None)
