"""Finds the pictures or the tables to predict for in a folder."""

import logging
import os
from pathlib import Path

_log = logging.getLogger(__name__)
_SUFFIXES = ".avif .bmp .dcm .dicom .gif .heic .heif .jfif .jp2 .jpeg .jpg .png .tif .tiff .webp"
_TABLE_SUFFIXES = ".csv .tsv .xlsx .parquet .json .jsonl .ndjson"
_DICOM_MARK = slice(128, 132)


def is_table_file(path: Path) -> bool:
    """Whether a file is named as a table."""
    return path.suffix.lower() in _TABLE_SUFFIXES.split()


def input_files(folder: Path, *, tables: bool) -> list[Path]:
    """The tables, or else the pictures, in a folder and all below it, by name. None is hidden."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_warn):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # Excel keeps a file named ~$... beside a workbook that is open.
        files += (Path(parent, name) for name in names if not name.startswith((".", "~$")))
    found = sorted(filter(is_table_file if tables else _is_picture_file, files))
    if others := {*files}.difference(found):
        kind = "tables" if tables else "pictures"
        _log.info(
            "Left out %d file(s) that are not %s, such as %s.", len(others), kind, min(others)
        )
    return found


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


def _warn(error: OSError) -> None:
    _log.warning("Left out %s: %s.", error.filename, error.strerror)
