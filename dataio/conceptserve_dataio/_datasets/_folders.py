"""Finds the pictures, recordings, texts, graphs or tables to predict for in a folder."""

import logging
import os
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path

from conceptserve_runtime._inputs import SIGNAL_SUFFIXES, recording_files

_log = logging.getLogger(__name__)
_SUFFIXES = ".avif .bmp .dcm .dicom .gif .heic .heif .jfif .jp2 .jpeg .jpg .png .tif .tiff .webp"
_TABLE_SUFFIXES = ".csv .tsv .xlsx .parquet .json .jsonl .ndjson"
_DICOM_MARK = slice(128, 132)


def is_table_file(path: Path) -> bool:
    """Whether a file is named as a table."""
    return path.suffix.lower() in _TABLE_SUFFIXES.split()


def input_files(folder: Path, *, tables: bool, input: str = "image") -> list[Path]:
    """The tables, or else the files of that input, in a folder and all below it. None is hidden."""
    kind, is_wanted = ("tables", is_table_file) if tables else _FILES[input]
    files = visible_files(folder)
    found = list(filter(is_wanted, files))
    companions = (each for path in found if input == "signal" for each in recording_files(path))
    if others := {*files}.difference(found, companions):
        _log.info(
            "Left out %d file(s) that are not %s, such as %s.", len(others), kind, min(others)
        )
    return found


def is_input_file(path: Path, input: str) -> bool:
    """Whether a file is an input of that kind."""
    return _FILES[input][1](path)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a system's own. Excel keeps ~$... beside an open workbook."""
    return name.startswith((".", "~$")) or name == "__MACOSX"


def visible_files(folder: Path) -> list[Path]:
    """The files in a folder and all below it that are not hidden, in order."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_warn):
        folders[:] = filterfalse(is_hidden, folders)
        files += (Path(parent, name) for name in filterfalse(is_hidden, names))
    return sorted(files)


def _is_picture_file(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES.split():
        return True
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:  # A scanner gives its files no suffix.
            return file.read(_DICOM_MARK.stop)[_DICOM_MARK] == b"DICM"
    except OSError:
        return True  # It gets its own error, which says why it cannot be read.


# For each input: what its files are called, and how to tell one.
_FILES: dict[str, tuple[str, Callable[[Path], bool]]] = {
    "image": ("pictures", _is_picture_file),
    "text": ("texts", lambda path: path.suffix.lower() in (".txt", ".md")),
    "signal": ("recordings", lambda path: path.suffix.lower() in SIGNAL_SUFFIXES),
    "graph": ("graphs", lambda path: path.suffix.lower() == ".json"),
}


def _warn(error: OSError) -> None:
    _log.warning("Left out %s: %s.", error.filename, error.strerror)
