"""Turns the files given to `conceptserve predict` into inputs."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from conceptserve_runtime import ConceptError
from conceptserve_runtime._errors import InvalidInputError
from conceptserve_runtime._model import read_file


@dataclass(frozen=True)
class Case:
    """One input: an image file, a row of features, or a file whose rows could not be read."""

    file: str | None = None
    #: Counts from 1, after a CSV file's header.
    row: int | None = None
    features: dict[str, Any] | None = None
    error: ConceptError | None = None

    @property
    def image(self) -> str | None:
        """The image's path, unless this is a row."""
        return self.file if self.features is None else None

    def __str__(self) -> str:
        source = typer.format_filename(self.file) if self.file else "--feature"
        return f"{source}, row {self.row}" if self.row else source


def read_cases(files: Sequence[str], columns: Collection[str]) -> Iterator[Case]:
    """A case for each image or, if the model has feature `columns`, for each row of each file."""
    for file in files:
        if not columns:
            yield Case(file)
            continue
        try:
            rows = _read_rows(Path(file))
        except ConceptError as error:
            yield Case(file, error=error)
            continue
        for number, row in enumerate(rows, start=1):
            # Other columns are dropped, so that the training table can be given as it is.
            named = {name.strip(): value for name, value in row.items() if name}
            yield Case(file, number, {name: named[name] for name in named if name in columns})


def _read_rows(path: Path) -> list[dict[str, Any]]:
    content = read_file(path)
    try:
        text = content.decode("utf-8-sig")
        if text.lstrip().startswith(("{", "[")):
            parsed = json.loads(text)
            rows = parsed if isinstance(parsed, list) else [parsed]
        else:
            rows = list(csv.DictReader(io.StringIO(text, newline="")))
    except (ValueError, RecursionError, csv.Error) as error:
        raise _not_a_table(path, str(error)) from None
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise _not_a_table(path, "it has no rows of named values")
    return rows


def _not_a_table(path: Path, cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"This model takes features, from a CSV or JSON file, and {path} is not one: {cause}.",
        reason="TABLE_UNREADABLE",
    )
