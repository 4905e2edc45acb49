"""Reads a data folder, to train a new model or to match an existing one."""

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from conceptserve_dataio._concepts import infer_concepts, read_concepts
from conceptserve_dataio._csv_file import open_text, read_csv
from conceptserve_dataio._data import LabelledData
from conceptserve_dataio._features import infer_feature_names, read_features
from conceptserve_dataio._labels import infer_classes, label_column, read_labels
from conceptserve_dataio._splits import assign_splits
from conceptserve_dataio._table import Column, Table
from conceptserve_runtime._bundle import describe_invalid
from conceptserve_runtime._errors import InvalidInputError, NotFoundError
from conceptserve_runtime._schema import Schema

LABELS_FILE = "labels.csv"
_RESERVED = ("image", "label", "split", "subject")


def read_data(
    folder: str | os.PathLike[str],
    *,
    concepts: Path | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> LabelledData:
    """Reads `labels.csv`, and infers the classes, concepts and groups from it.

    `concepts` keeps only the named concepts, columns or groups: a list, or a file with one a line.
    `features` names the input columns of a table with no images. `ignore` drops columns.
    """
    table = _read_table(Path(folder))
    classes = infer_classes(label_column(table))
    inputs = _named_columns(table, features, "--features", refused=_RESERVED)
    ignored = _named_columns(table, ignore, "--ignore", refused=("label", "split"))
    if both := [column for column in inputs if column in ignored]:
        raise both[0].error("both --features and --ignore name it.", "INVALID_COLUMN_CHOICE")
    if not inputs:
        table.require("image", "holds each picture's path (without pictures, use --features)")

    not_concepts = {*inputs, *ignored, *map(table.find, _RESERVED)}
    candidates = [column for column in table.columns if column not in not_concepts]
    names, exclusive = infer_concepts(candidates, _wanted_concepts(concepts))
    try:
        schema = Schema.from_names(classes, names, exclusive)
    except ValidationError as error:
        raise InvalidInputError(
            f"{table.source} cannot be used: {describe_invalid(error)}.", reason="INVALID_SCHEMA"
        ) from None
    return _read_rows(table, schema, infer_feature_names(inputs))


def read_data_for(
    folder: str | os.PathLike[str], schema: Schema, feature_names: Sequence[str] = ()
) -> LabelledData:
    """Reads `labels.csv` in an existing model's names and order. Other columns are ignored."""
    return _read_rows(_read_table(Path(folder)), schema, feature_names)


def _read_table(folder: Path) -> Table:
    if not (folder / LABELS_FILE).is_file():
        if folder.is_dir():
            problem = f"it has no {LABELS_FILE}"
        elif folder.exists():
            problem = f"it is a file. Give the folder that holds {LABELS_FILE}"
        else:
            problem = "there is no such folder"
        raise NotFoundError(f"{folder} is not a data folder: {problem}.", reason="DATA_NOT_FOUND")
    return read_csv(folder / LABELS_FILE)


def _read_rows(table: Table, schema: Schema, feature_names: Sequence[str]) -> LabelledData:
    label = label_column(table)
    return LabelledData(
        schema=schema,
        feature_names=tuple(feature_names),
        images=() if feature_names else _image_paths(table),
        features=read_features(table, feature_names) if feature_names else None,
        labels=read_labels(label, schema.classes),
        concepts=read_concepts(table, schema),
        _splits=assign_splits(table, label),
        _has_split_column=table.find("split") is not None,
    )


def _image_paths(table: Table) -> tuple[Path, ...]:
    column = table.require("image", "holds each picture's path")
    column.require_filled("Every row needs an image.")
    folder = table.source.parent
    paths = [folder / value.replace("\\", "/") for value in column.values]
    return tuple(paths[code] for code in column.codes.tolist())


def _named_columns(
    table: Table, names: Sequence[str], option: str, refused: Sequence[str]
) -> list[Column]:
    columns = list(dict.fromkeys(table.require(name, f"{option} names") for name in names))
    for column in columns:
        if column.name.casefold() in refused:
            raise column.error(f"{option} cannot name this column.", "INVALID_COLUMN_CHOICE")
    return columns


def _wanted_concepts(concepts: Path | Sequence[str] | None) -> list[str] | None:
    if concepts is None:
        return None
    lines = open_text(Path(concepts)) if isinstance(concepts, str | Path) else concepts
    return [name for line in lines if (name := line.strip())]
