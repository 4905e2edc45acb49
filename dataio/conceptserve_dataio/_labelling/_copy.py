"""Writes a data folder's table again with more cells. Its inputs stay where they are."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from conceptserve_dataio._columns import SPLITS, texts_of
from conceptserve_dataio._datasets import (
    CAPTIONING_FILE,
    CASES_FILE,
    LABELS_FILE,
    LabelledData,
    class_concepts_file,
    read_captioning,
)
from conceptserve_dataio._tables import Table, csv_bytes, name_key
from conceptserve_runtime._common import read_file, replace_folder, require_new_folder


def write_copy(data: LabelledData, out: Path, cells: Mapping[str, Mapping[int, str]]) -> None:
    """Writes all of a folder's `data` to `out`, with `cells` by column and row position."""
    require_new_folder(out)
    table = data._table.as_written or data._table
    folder = table.source.parent
    columns = {column.name: texts_of(column) for column in table.columns}
    # A drawn split depends on the paths, which change here.
    changes = {**cells, "split": {at: SPLITS[split] for at, split in enumerate(data._splits)}}
    if data.input and (paths := data._files):
        target = out.resolve()
        changes[data.input] = {at: _relative(path, target) for at, path in enumerate(paths)}
    spelt = {name_key(name): name for name in columns}
    for name, by_row in changes.items():
        column = columns.setdefault(spelt.setdefault(name_key(name), name), [""] * len(table))
        for at, text in by_row.items():
            column[at] = text
    beside = (path for path in (class_concepts_file(folder), folder / CASES_FILE) if path)
    files = {path.name: read_file(path) for path in beside if path.is_file()}
    if captioning := read_captioning(folder):
        files[CAPTIONING_FILE] = captioning.model_dump_json(indent=2).encode()
    replace_folder(out, files | {LABELS_FILE: table_bytes(columns, table)})


def table_bytes(columns: Mapping[str, list[str]], like: Table) -> bytes:
    """Writes columns that came from the table `like`, whose delimiter says what 1,234 means."""
    delimiter = ";" if like.columns[0].delimiter == ";" else ","
    # The mark tells Excel, and any --encoding that the original needed, that this is UTF-8.
    return codecs.BOM_UTF8 + csv_bytes(
        [list(columns), *zip(*columns.values(), strict=True)], delimiter
    )


def _relative(path: Path, folder: Path) -> str:
    path = path.parent.resolve() / path.name
    return Path(os.path.relpath(path, folder) if path.anchor == folder.anchor else path).as_posix()
