"""Turns the files given to `conceptserve predict` or `bench` into inputs."""

import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from conceptserve_runtime._common import ConceptError

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Case:
    """One input: a picture, a row of features, or a file or row that could not be read."""

    file: str | None = None
    #: Counts from 1, after a CSV file's header.
    row: int | None = None
    features: dict[str, Any] | None = None
    error: "ConceptError | None" = None
    image: str | None = None
    frame: int | None = None
    #: The row's cells that are not features, such as its ids.
    kept: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        source = typer.format_filename(self.file) if self.file else "--feature"
        return f"{source}, row {self.row}" if self.row else source


def read_cases(
    files: Sequence[str], columns: Collection[str], encoding: str | None
) -> Iterator[Case]:
    """Yields a case for each picture, and for each row of each table. `columns` are the features.

    A folder stands for its table of labels, or else for all that it holds.
    """
    from conceptserve_dataio._datasets import is_table_file, read_input_rows
    from conceptserve_runtime._common import ConceptError

    for given in files:
        try:
            found = _files_in(Path(given), bool(columns)) if Path(given).is_dir() else [given]
        except ConceptError as error:
            yield Case(given, error=error)
            continue
        for file in found:
            if not (columns or is_table_file(Path(file))):
                yield Case(file, image=file)
                continue
            try:
                rows = read_input_rows(Path(file), columns, encoding)
            except ConceptError as error:
                yield Case(file, error=error)
                continue
            for number, row in enumerate(rows, start=1):
                inputs: dict[str, Any] = {"features": row.values} if columns else row.values
                yield Case(file, number, error=row.error, kept=row.kept, **inputs)


def _files_in(folder: Path, takes_rows: bool) -> list[str]:
    from conceptserve_dataio._datasets import input_files, labels_files
    from conceptserve_runtime._common import InvalidInputError

    if files := labels_files(folder)[:1]:
        _log.info("Reading the rows of %s.", files[0])
    else:
        files = input_files(folder, tables=takes_rows)
    if not files:
        kind = "tables" if takes_rows else "pictures"
        raise InvalidInputError(f"The folder {folder} holds no {kind}.", reason="EMPTY_FOLDER")
    return list(map(str, files))


def with_groups(names: Sequence[str]) -> set[str]:
    """Returns the names, and the group or column of each `group::member`."""
    from conceptserve_runtime._bundle import GROUP_SEPARATOR

    return {*names, *(name.partition(GROUP_SEPARATOR)[0] for name in names)}
