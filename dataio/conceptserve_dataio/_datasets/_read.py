"""Reads a data folder, to train a new model or to match an existing one."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import ValidationError

from conceptserve_dataio._columns import (
    DISCOVERED,
    assign_splits,
    choose_columns,
    frames,
    image_column,
    image_paths,
    infer_classes,
    infer_concepts,
    infer_feature_names,
    label_column,
    log_notices,
    read_concepts,
    read_features,
    read_labels,
)
from conceptserve_dataio._tables import Column, OnBadRow, Table, read_table
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import InvalidInputError, NotFoundError, describe_invalid
from ._data import LabelledData

_log = logging.getLogger(__name__)

LABELS_FILE = "labels.csv"
_WORKBOOK_FILE = "labels.xlsx"
_RESERVED = ("image", "label", "split", "subject")


def read_data(
    folder: str | os.PathLike[str],
    *,
    concepts: Path | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    discover: int = 0,
    encoding: str | None = None,
    allow_missing: bool = True,
) -> LabelledData:
    """Reads `labels.csv`, and infers the classes, concepts and groups from it.

    `concepts` keeps only the named concepts, columns or groups: a list, or a file with one a line.
    `features` names the input columns of a table with no images. `ignore` drops columns.
    `discover` adds that many concepts with no labels, for a model to find. `encoding` is that of
    the text files. A feature's missing value is NaN, or an error without `allow_missing`.
    """
    table = read_labels_table(Path(folder), encoding)
    classes = infer_classes(label_column(table))
    inputs, candidates = sort_columns(table, features, ignore)
    chosen = choose_columns(candidates, concepts, encoding)
    data = infer_data(table, classes, inputs, chosen, discover, allow_missing=allow_missing)
    log_notices(table, inputs, chosen, ignore)
    return data


def read_data_for(
    folder: str | os.PathLike[str],
    schema: Schema,
    feature_names: Sequence[str] = (),
    *,
    encoding: str | None = None,
    allow_missing: bool = True,
) -> LabelledData:
    """Reads `labels.csv` in an existing model's names and order. Other columns are ignored."""
    table = read_labels_table(Path(folder), encoding)
    return _read_rows(table, schema, feature_names, allow_missing)


def infer_data(
    table: Table,
    classes: Sequence[str],
    inputs: Sequence[Column],
    chosen: Mapping[Column, set[str] | None],
    discover: int = 0,
    *,
    allow_missing: bool = True,
) -> LabelledData:
    """The rest of `read_data`, once the columns are sorted."""
    names, exclusive = infer_concepts(chosen)
    names += [f"{DISCOVERED}{number + 1}" for number in range(discover)]
    try:
        schema = Schema.from_names(classes, names, exclusive)
    except ValidationError as error:
        raise InvalidInputError(
            f"{table.source} cannot be used: {describe_invalid(error)}.", reason="INVALID_SCHEMA"
        ) from None
    return _read_rows(table, schema, infer_feature_names(inputs), allow_missing)


def sort_columns(
    table: Table, features: Sequence[str], ignore: Sequence[str]
) -> tuple[list[Column], list[Column]]:
    """The input columns, and those that may be concepts."""
    inputs = _named_columns(table, features, "--features", refused=_RESERVED)
    ignored = _named_columns(table, ignore, "--ignore", refused=("label", "split"))
    if both := [column for column in inputs if column in ignored]:
        raise both[0].error("both --features and --ignore name it.", "INVALID_COLUMN_CHOICE")
    of_pictures = () if inputs else (image_column(table), table.find("frame"))
    not_concepts = {*inputs, *ignored, *of_pictures, *map(table.find, _RESERVED)}
    return inputs, [column for column in table.columns if column not in not_concepts]


def read_labels_table(
    folder: Path, encoding: str | None, on_bad_row: OnBadRow | None = None
) -> Table:
    """`labels.csv`, or else `labels.xlsx`, in any letter case."""
    files = sorted(folder.glob("[Ll]*")) if folder.is_dir() else []
    found = [f for n in (LABELS_FILE, _WORKBOOK_FILE) for f in files if f.name.casefold() == n]
    if not found:
        if folder.is_dir():
            problem = f"it has no {LABELS_FILE} or {_WORKBOOK_FILE}"
        elif folder.exists():
            problem = f"it is a file. Give the folder that holds {LABELS_FILE}"
        else:
            problem = "there is no such folder"
        raise NotFoundError(f"{folder} is not a data folder: {problem}.", reason="DATA_NOT_FOUND")
    if len(found) > 1:
        _log.warning("Reading %s, and not %s beside it.", found[0], found[1].name)
    return read_table(found[0], _RESERVED, on_bad_row, encoding)


def _read_rows(
    table: Table, schema: Schema, feature_names: Sequence[str], allow_missing: bool
) -> LabelledData:
    label = label_column(table)
    images = () if feature_names else image_paths(image_column(table))
    frame = table.find("frame") if images else None
    return LabelledData(
        schema=schema,
        feature_names=tuple(feature_names),
        images=images,
        frames=frames(frame) if frame else (None,) * len(images),
        features=read_features(table, feature_names, allow_missing=allow_missing)
        if feature_names
        else None,
        labels=read_labels(label, schema.classes),
        concepts=read_concepts(table, schema),
        _splits=assign_splits(table, label),
        _has_split_column=table.find("split") is not None,
    )


def _named_columns(
    table: Table, names: Sequence[str], option: str, refused: Sequence[str]
) -> list[Column]:
    columns = list(dict.fromkeys(table.require(name, f"{option} names") for name in names))
    for column in columns:
        if column.name.casefold() in refused:
            raise column.error(f"{option} cannot name this column.", "INVALID_COLUMN_CHOICE")
    return columns
