"""A labelled data set in memory, and reading one from a data folder."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from conceptserve_dataio import _columns
from conceptserve_dataio._columns import (
    SPLIT_SPELLINGS,
    SPLITS,
    GraphFile,
    InputColumn,
    LabelReader,
    PictureFile,
    SignalFile,
    Source,
    Subgroups,
    TextCell,
)
from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._bundle import DISCOVERED, Manifest, Origin, Preprocessing, Schema
from conceptserve_runtime._common import (
    Floats,
    Indices,
    Inputs,
    InvalidInputError,
    describe_invalid,
    quoted,
)
from conceptserve_runtime._decision import Labels
from conceptserve_runtime._inputs import ImageInput, InputKind, RowInput, input_column, with_row
from ._labels_table import CASES_FILE, RESERVED, read_labels_table
from ._ways import no_concepts

_T = TypeVar("_T")
_log = logging.getLogger(__name__)

#: How inputs become the encoder's arrays: a model's kind, or only how it prepares any pictures.
Preparation = InputKind | Preprocessing | None


@dataclass(frozen=True, eq=False, repr=False)
class LabelledData:
    """N samples, each with its input, its concepts and its label.

    Attributes:
        schema: The classes, concepts and groups.
        input: "image", "text", "signal" or "graph"; None for rows of features alone.
        feature_names: The F columns of each sample's row; empty if it has none.
        images: Each sample's picture, which stays on disk; empty for another input.
        features: [N, F], or None with no row.
        labels: [N], positions in `schema.classes`; or numbers; or for multi-label [N, L], with 1
            where a class applies.
        concepts: [N, K], in the order of `schema.concepts`. NaN is unknown. A measured concept is
            in its own unit.
        frames: Each picture's frame, or None for a file with only one.
    """

    schema: Schema
    feature_names: tuple[str, ...]
    images: Sequence[Path]
    features: Floats | None
    labels: Labels
    concepts: Floats
    input: str | None = field(kw_only=True)
    frames: Sequence[int | None] = field(kw_only=True)
    # Each sample's input, unless it is a picture.
    _others: Sequence[Source] = field(kw_only=True)
    _splits: Indices = field(kw_only=True)
    _table: Table = field(kw_only=True)
    # Each sample's position in the table.
    _rows: Indices = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _sources(self) -> Sequence[Source]:
        return self._others or tuple(map(PictureFile, self.images, self.frames))

    @cached_property
    def texts(self) -> Sequence[str]:
        """Each sample's text; empty for another input."""
        return tuple(each.text for each in self._sources if isinstance(each, TextCell))

    @cached_property
    def signals(self) -> Sequence[Path]:
        """Each sample's recording, which stays on disk; empty for another input."""
        return tuple(each.path for each in self._sources if isinstance(each, SignalFile))

    @cached_property
    def graphs(self) -> Sequence[Path]:
        """Each sample's graph, which stays on disk; empty for another input."""
        return tuple(each.path for each in self._sources if isinstance(each, GraphFile))

    @property
    def _files(self) -> Sequence[Path]:
        """Each sample's file, for the inputs that are files."""
        return self.images or self.signals or self.graphs

    def split(self, name: str) -> "LabelledData":
        """Returns the samples of one split.

        Args:
            name: "train", "val" or "test"; "all" gives every sample.

        Raises:
            ConceptError: If the split is unknown or empty.
        """
        if name.casefold() == "all":
            return self
        if (split := SPLIT_SPELLINGS.get(name.casefold())) is None:
            raise InvalidInputError(
                f"A split is train, val, test or all, not {quoted(name)}.", reason="UNKNOWN_SPLIT"
            )
        rows = np.flatnonzero(self._splits == split)
        if not len(rows):
            sizes = np.bincount(self._splits, minlength=len(SPLITS))
            listed = ", ".join(f"{n}: {size}" for n, size in zip(SPLITS, sizes, strict=True))
            raise InvalidInputError(
                f"The data has no rows in the {SPLITS[split]} split ({listed}). "
                "Mark some in the `split` column of labels.csv, or use another split.",
                reason="EMPTY_SPLIT",
            )
        return self.take(rows)

    def take(self, indices: Sequence[int] | Indices) -> "LabelledData":
        """Returns the samples at the positions `indices`, in that order."""
        rows = np.asarray(indices, dtype=np.int64)

        def taken(items: Sequence[_T]) -> tuple[_T, ...]:
            return tuple(items[row] for row in rows.tolist()) if items else ()

        return replace(
            self,
            images=taken(self.images),
            frames=taken(self.frames),
            _others=taken(self._others),
            features=None if self.features is None else self.features[rows],
            labels=self.labels[rows],
            concepts=self.concepts[rows],
            _splits=self._splits[rows],
            _rows=self._rows[rows],
        )

    def _with_unsupervised(self, concepts: Sequence[str], origin: Origin) -> "LabelledData":
        """Replaces the concepts by ones that need no labels. Any that the table has are read."""
        named = Schema.from_names(self.schema.classes, concepts, task=self.schema.task)
        schema = Schema(**named.model_dump() | {"origins": dict.fromkeys(concepts, origin)})
        values = _columns.read_concepts(self._table, schema)[self._rows]
        return replace(self, schema=schema, concepts=values)

    def _subgroups(self, name: str) -> Subgroups:
        """Divides the samples by a column of their table."""
        names, of_rows = _columns.subgroups_of(self._table, name)
        return Subgroups(names, of_rows[self._rows])

    def load_inputs(self, preprocessing: Preparation) -> Inputs:
        """Returns every input as the encoder takes it: uint8 [N, H, W, 3], or the features.

        Args:
            preprocessing: How the model prepares images; None for a table.

        Raises:
            ConceptError: If an image cannot be read, or the model takes the other kind of input.
        """
        return self._inputs(slice(None), preprocessing)

    def input_batches(self, preprocessing: Preparation, batch_size: int) -> Iterator[Inputs]:
        """Yields what `load_inputs` returns, with only `batch_size` inputs in memory at a time."""
        for start in range(0, len(self), batch_size):
            yield self._inputs(slice(start, start + batch_size), preprocessing)

    def _kind(self, preparation: Preparation) -> InputKind:
        """The kind of input that is meant. Raises unless the samples are of it."""
        if not isinstance(kind := preparation, InputKind):
            pictures = ImageInput(kind) if kind else None
            kind = with_row(pictures, RowInput(self.feature_names))
        has = [*filter(None, [self.input]), *[RowInput.name] * bool(self.feature_names)]
        if has != (takes := [part.name for part in kind.parts]):
            have, take = (
                " and ".join(f"{n.rstrip('s')}s" for n in names) for names in (has, takes)
            )
            raise InvalidInputError(
                f"The data has {have}, and the model takes {take}.", reason="WRONG_INPUT_KIND"
            )
        return kind

    def _inputs(self, rows: slice, preparation: Preparation) -> Inputs:
        kind = self._kind(preparation)
        features = None if self.features is None else self.features[rows]
        if features is not None and not self.input:
            return features
        sources, main = self._sources[rows], kind.parts[0]
        arrays = list(_columns.map_in_threads(lambda each: each.prepare(main).array, sources))
        return kind.join(main.stack(arrays) if arrays else main.blank(0), features)


def read_data(
    folder: str | os.PathLike[str],
    *,
    input: str | None = None,
    concepts: Path | Sequence[str] | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    discover: int = 0,
    encoding: str | None = None,
    allow_missing: bool = True,
    stable_splits: bool = False,
    task: str = "class",
    grades: Sequence[str] = (),
    measured: Sequence[str] = (),
) -> LabelledData:
    """Reads a data folder, and infers the classes, concepts and groups from its `labels.csv`.

    Example:
        ```python
        train = read_data("patients", features=["age", "lactate"]).split("train")
        ```

    Args:
        folder: Holds `labels.csv` or `labels.xlsx`, or else a folder for each class.
        input: The column of the input: "image", "text", "signal" or "graph". By default the first
            of these that the table has, unless there are `features`.
        concepts: The concepts, columns or groups to keep: a list, or a file with one a line.
        features: The columns of a row: the whole input, or one beside `input`.
        ignore: Columns to leave out.
        discover: How many concepts with no labels to add, for a model to find.
        encoding: That of the text files. By default UTF-8, or else Windows-1252.
        allow_missing: Whether a feature may have no value, which becomes NaN.
        stable_splits: Whether to draw splits as `train` does, so that rows keep theirs when others
            are added. Otherwise exactly 15% of each class is drawn.
        task: What the label is: "class", "grade", "multi-label" or "number".
        grades: The grades from the lowest, if their names do not tell the order.
        measured: The concept columns that hold numbers.

    Returns:
        The samples of every split.

    Raises:
        ConceptError: If the table is missing or unusable. The message names the row and column.
    """
    labels, table = _columns.label_reader(task, grades), read_labels_table(Path(folder), encoding)
    labels.classes(_columns.label_column(table))  # Its faults come first.
    main = _columns.choose_input(table, input, bool(features), ignore)
    inputs, candidates = sort_columns(table, main, features, ignore)
    chosen = _columns.choose_columns(candidates, concepts, encoding)
    numbers = _columns.measured_columns(table, candidates, measured)
    data = infer_data(
        table,
        labels,
        main,
        inputs,
        chosen,
        numbers,
        discover,
        allow_missing=allow_missing,
        stable_splits=stable_splits,
    )
    _columns.log_notices(table, inputs, chosen, ignore, labels, numbers, main)
    return data


def read_data_for(
    folder: str | os.PathLike[str],
    schema: Schema,
    feature_names: Sequence[str] = (),
    *,
    encoding: str | None = None,
    allow_missing: bool = True,
    stable_splits: bool | None = None,
    input: str | None = None,
) -> LabelledData:
    """Reads a data folder in an existing model's names and order, ignoring other columns.

    Args:
        folder: As in `read_data`.
        schema: The model's classes, concepts and groups.
        feature_names: The model's features; empty for images.
        encoding: As in `read_data`.
        allow_missing: As in `read_data`.
        stable_splits: As in `read_data`. By default, the `schema` of a `ConceptModel` gives the
            splits that the model was trained with.
        input: As in `read_data`. By default, the `schema` of a `ConceptModel` gives the model's.

    Returns:
        The samples of every split.

    Raises:
        ConceptError: If the table is missing or unusable, or does not fit the model.
    """
    table = read_labels_table(Path(folder), encoding)
    if stable_splits is None:
        stable_splits = isinstance(schema, Manifest) and schema.stable_splits
    if input is None and isinstance(schema, Manifest):
        # Features that are not the model's own say what to read, as they do in `read_data`.
        input = input_column(schema) if tuple(feature_names) in ((), schema.feature_names) else None
        feature_names = feature_names or (schema.feature_names if input else ())
    main = _columns.choose_input(table, input, bool(feature_names))
    return read_rows(table, schema, main, feature_names, allow_missing, stable_splits)


def read_data_to_measure(folder: Path, model: Manifest, encoding: str | None) -> LabelledData:
    """Reads a folder for a bundle, as `read_new_cases` does."""
    names, allow_missing = model.feature_names, model.allow_missing
    return read_new_cases(
        folder, model, names, allow_missing, model.stable_splits, encoding, input_column(model)
    )


def read_new_cases(
    folder: Path,
    schema: Schema,
    feature_names: Sequence[str],
    allow_missing: bool,
    stable_splits: bool,
    encoding: str | None,
    input: str | None = None,
) -> LabelledData:
    """Reads a folder for an existing model. With labels alone, every concept is unknown."""
    table = read_labels_table(folder, encoding)
    has_concepts = _columns.has_concepts(table, schema)
    if not has_concepts and not schema._unsupervised:
        _log.info("%s has none of the model's concepts, so only its labels count.", table.source)
    main = _columns.choose_input(table, input, bool(feature_names))
    return read_rows(
        table, schema, main, feature_names, allow_missing, stable_splits, with_concepts=has_concepts
    )


def infer_data(
    table: Table,
    labels: LabelReader,
    main: InputColumn | None,
    inputs: Sequence[Column],
    chosen: Mapping[Column, set[str] | None],
    measured: Sequence[Column],
    discover: int = 0,
    *,
    allow_missing: bool = True,
    stable_splits: bool = True,
) -> LabelledData:
    """Builds the schema of the chosen columns, and reads the rows with it."""
    names, exclusive = _columns.infer_concepts({**chosen, **dict.fromkeys(measured)}, measured)
    names += [f"{DISCOVERED}{number + 1}" for number in range(discover)]
    classes = labels.classes(_columns.label_column(table))
    if not names and len(classes) > 1:
        raise no_concepts(table, main, labels.task)
    unfitted = {column.name: _columns.UNFITTED for column in measured}
    try:
        named = Schema.from_names(classes, names, exclusive, task=labels.task)
        schema = Schema(**named.model_dump() | {"measured": unfitted})
    except ValidationError as error:
        raise InvalidInputError(
            f"{table.source} cannot be used: {describe_invalid(error)}.", reason="INVALID_SCHEMA"
        ) from None
    feature_names = _columns.infer_feature_names(inputs)
    data = read_rows(table, schema, main, feature_names, allow_missing, stable_splits)
    rows = data._splits == _columns.TRAIN
    return replace(data, schema=_columns.fit_scales(schema, data.labels[rows], data.concepts[rows]))


def sort_columns(
    table: Table, main: InputColumn | None, features: Sequence[str], ignore: Sequence[str]
) -> tuple[list[Column], list[Column]]:
    """Divides the columns into the inputs, and those that may be concepts."""
    refused = (*RESERVED, main.name) if main else RESERVED
    inputs = _named_columns(table, features, "--features", refused=refused)
    ignored = _named_columns(table, ignore, "--ignore", refused=("label", "split"))
    if both := [column for column in inputs if column in ignored]:
        raise both[0].error("both --features and --ignore name it.", "INVALID_COLUMN_CHOICE")
    of_input = (main.column(table), *map(table.find, main.checks)) if main else ()
    not_concepts = {*inputs, *ignored, *of_input, *map(table.find, RESERVED)}
    if table.source.with_name(CASES_FILE).is_file():
        # An export has a column for every concept, though the experts spoke of only some.
        not_concepts.update(column for column in table.columns if not column.known)
    return inputs, [column for column in table.columns if column not in not_concepts]


def read_rows(
    table: Table,
    schema: Schema,
    main: InputColumn | None,
    feature_names: Sequence[str],
    allow_missing: bool,
    stable_splits: bool,
    *,
    with_concepts: bool = True,
) -> LabelledData:
    """Reads every row of the table in the schema's names and order."""
    label, labels = _columns.label_column(table), _columns.label_reader(schema.task)
    sources = main.sources(table) if main else ()
    pictures = [each for each in sources if isinstance(each, PictureFile)]
    inputs = _columns.feature_columns(table, feature_names)
    return LabelledData(
        schema=schema,
        feature_names=tuple(feature_names),
        input=main.name if main else None,
        images=tuple(each.path for each in pictures),
        frames=tuple(each.frame for each in pictures),
        _others=() if pictures else sources,
        features=_columns.read_features(table, feature_names, allow_missing=allow_missing)
        if feature_names
        else None,
        labels=labels.read(label, schema, table.columns),
        concepts=_columns.read_concepts(table, schema)
        if with_concepts
        else np.full((len(table), len(schema.concepts)), np.nan, np.float32),
        _splits=_columns.row_splits(table, labels, main, inputs, stable=stable_splits),
        _table=table,
        _rows=np.arange(len(table)),
    )


def _named_columns(
    table: Table, names: Sequence[str], option: str, refused: Sequence[str]
) -> list[Column]:
    columns = list(dict.fromkeys(table.require(name, f"{option} names") for name in names))
    for column in columns:
        if column.name.casefold() in refused:
            raise column.error(f"{option} cannot name this column.", "INVALID_COLUMN_CHOICE")
    return columns
