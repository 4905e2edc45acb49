"""Turns the files given to `conceptserve predict` or `bench` into inputs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from conceptserve_runtime._common import ConceptError


@dataclass(frozen=True)
class Case:
    """One input: an image file, a row of features, or a file whose rows could not be read."""

    file: str | None = None
    #: Counts from 1, after a CSV file's header.
    row: int | None = None
    features: dict[str, Any] | None = None
    error: "ConceptError | None" = None

    @property
    def image(self) -> str | None:
        """The image's path, unless this is a row."""
        return self.file if self.features is None else None

    def __str__(self) -> str:
        source = typer.format_filename(self.file) if self.file else "--feature"
        return f"{source}, row {self.row}" if self.row else source


def read_cases(
    files: Sequence[str], columns: Collection[str], encoding: str | None
) -> Iterator[Case]:
    """Yields a case for each image or, for a model with `columns`, for each row of each file."""
    for file in files:
        if not columns:
            yield Case(file)
            continue
        from conceptserve_dataio._datasets import read_feature_rows
        from conceptserve_runtime._common import ConceptError

        try:
            rows = read_feature_rows(Path(file), columns, encoding)
        except ConceptError as error:
            yield Case(file, error=error)
            continue
        for number, row in enumerate(rows, start=1):
            yield Case(file, number, row)


def with_groups(names: Sequence[str]) -> set[str]:
    """Returns the names, and the group or column of each `group::member`."""
    from conceptserve_runtime._bundle import GROUP_SEPARATOR

    return {*names, *(name.partition(GROUP_SEPARATOR)[0] for name in names)}
