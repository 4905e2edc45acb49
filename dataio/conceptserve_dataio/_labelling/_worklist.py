"""Writes some rows as a folder of their own, for the review desk or a spreadsheet."""

import hashlib
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import INPUT_COLUMNS, feature_columns, texts_of
from conceptserve_dataio._datasets import LABELS_FILE, LabelledData
from conceptserve_dataio._tables import Column
from conceptserve_runtime._common import read_file, replace_folder, require_new_folder
from conceptserve_runtime._inputs import recording_files
from ._copy import table_bytes

ID_COLUMN = "case_id"


def case_ids(data: LabelledData) -> list[str]:
    """Names each row by its number, and a digest of its input that finds it in a sorted table."""
    inputs = [repr(source.digest()) for source in data._sources] or [""] * len(data)
    rows = np.empty((len(data), 0)) if data.features is None else data.features
    digests = (
        hashlib.sha256(text.encode() + np.nan_to_num(row, nan=np.inf).tobytes()).hexdigest()
        for text, row in zip(inputs, rows, strict=True)
    )
    numbers = data._table.columns[0].row_numbers[data._rows]
    return [f"row-{n}-{digest[:10]}" for n, digest in zip(numbers, digests, strict=True)]


def input_columns(data: LabelledData) -> list[Column]:
    """The columns that hold the input, and those that go with it."""
    names = INPUT_COLUMNS[data.input].checks if data.input else ()
    own = filter(None, map(data._table.find, names))
    return [*own, *feature_columns(data._table, data.feature_names)]


def write_worklist(data: LabelledData, out: Path) -> None:
    """Writes the rows with copies of their files, and a column for each concept to fill in."""
    require_new_folder(out)
    table, schema, rows = data._table.as_written or data._table, data.schema, data._rows.tolist()

    def cells(column: Column | None) -> list[str]:
        texts = texts_of(column)
        return [texts[row] if texts else "" for row in rows]

    columns = {ID_COLUMN: case_ids(data)}
    columns |= {column.name: cells(column) for column in input_columns(data)}
    columns |= {
        name: cells(column) for name in ("subject", "label") if (column := table.find(name))
    }
    for group in schema.groups:
        has_one = group.exclusive or data._table.find(group.name)
        for name in [group.name] if has_one else group.concepts:
            if name not in schema._discovered:
                columns[name] = cells(table.find(name))

    files: dict[str, bytes] = {}
    for at, path in enumerate(data._files):
        # Each in a folder of its own, since a recording's files know each other by name.
        place = f"inputs/{at + 1}"
        parts = recording_files(path) if data.signals else [path]
        files |= {f"{place}/{part.name}": read_file(part) for part in parts}
        columns[input_columns(data)[0].name][at] = f"{place}/{path.name}"
    replace_folder(out, files | {LABELS_FILE: table_bytes(columns, table)})
