"""Finds and reads a data folder's table: its file of labels, or else its class folders."""

import logging
from pathlib import Path

from conceptserve_dataio._tables import OnBadRow, Table, read_table, table_files
from conceptserve_runtime._common import NotFoundError
from ._class_concepts import with_class_concepts
from ._class_folders import table_of_class_folders

_log = logging.getLogger(__name__)

LABELS_FILE = "labels.csv"
#: Beside it in a folder that `cases export` wrote: where each row came from.
CASES_FILE = "cases.csv"
#: The columns that are never concepts or features.
RESERVED = ("image", "label", "split", "subject")


def labels_files(folder: Path) -> list[Path]:
    """The folder's tables of labels, the one to read first."""
    return table_files(folder, "labels")


def read_labels_table(
    folder: Path, encoding: str | None, on_bad_row: OnBadRow | None = None
) -> Table:
    """Reads a data folder's rows, with any concepts that it gives for whole classes."""
    return with_class_concepts(read_own_table(folder, encoding, on_bad_row), folder, encoding)


def read_own_table(folder: Path, encoding: str | None, on_bad_row: OnBadRow | None = None) -> Table:
    """Reads `labels.csv`, or else `labels.xlsx`, in any letter case; or else the class folders."""
    if found := labels_files(folder):
        if len(found) > 1:
            _log.warning("Reading %s, and not %s beside it.", found[0], found[1].name)
        return read_table(found[0], RESERVED, on_bad_row, encoding)
    if folder.is_dir():
        if table := table_of_class_folders(folder, encoding):
            return table
        problem = (
            f"it has no {LABELS_FILE} or labels.xlsx, nor two or more class folders with "
            "pictures, recordings or texts in them"
        )
    elif folder.exists():
        problem = f"it is a file. Give the folder that holds {LABELS_FILE}"
    else:
        problem = "there is no such folder"
    raise NotFoundError(f"{folder} is not a data folder: {problem}.", reason="DATA_NOT_FOUND")
