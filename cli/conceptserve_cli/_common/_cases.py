"""Turns the files given to `conceptserve predict` or `bench` into inputs."""

import logging
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from conceptserve_runtime._common import ConceptError

_log = logging.getLogger(__name__)
_HEADER_BYTES, _CELLS_TRIED = 1 << 16, 50


@dataclass(frozen=True)
class Case:
    """One input, or a file or row that could not be read."""

    file: str | None = None
    #: Counts from 1, after a CSV file's header.
    row: int | None = None
    #: The input, as the keywords of `predict`.
    given: dict[str, Any] = field(default_factory=dict)
    error: "ConceptError | None" = None
    #: The row's cells that are not features, such as its ids.
    kept: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        flag = "--text" if "text" in self.given else "--feature"
        source = typer.format_filename(self.file) if self.file else flag
        return f"{source}, row {self.row}" if self.row else source


def input_of(model: Any) -> str | None:
    """Names what a `Manifest` or a `ModelInfo` takes beside any row, such as an image."""
    image = getattr(model, "preprocessing", None) or getattr(model, "image_size", None)
    kinds = {"image": image, "text": model.text, "signal": model.signal, "graph": model.graph}
    return next(filter(kinds.get, kinds), None)


def read_cases(files: Sequence[str], model: Any, encoding: str | None) -> Iterator[Case]:
    """Yields a case for each row of each table, and for each other file.

    A folder stands for its table of labels, or else for all that it holds.
    """
    from conceptserve_runtime._common import ConceptError

    columns, kind = with_groups(model.feature_names), input_of(model)
    has_captioner = "captioner" in getattr(model, "extras", getattr(model, "capabilities", ()))
    read = _texts_or_pictures_in if has_captioner else partial(_cases_in, kind=kind)
    kind = "image" if has_captioner else kind
    for given in _without_data_files(files) if kind == "signal" else files:
        try:
            found = _files_in(Path(given), kind) if os.path.isdir(given) else [given]  # noqa: PTH112
        except ConceptError as error:
            yield Case(given, error=error)
            continue
        for file in found:
            try:
                yield from read(file, columns, encoding)
            except ConceptError as error:
                yield Case(file, error=error)


def _without_data_files(files: Sequence[str]) -> list[str]:
    """A WFDB record counts once, by its header, though `records/*` names all its files."""
    from conceptserve_runtime._common import ConceptError
    from conceptserve_runtime._inputs import recording_files

    theirs = set[Path]()
    for header in (path for path in map(Path, files) if path.suffix.lower() == ".hea"):
        with suppress(ConceptError, OSError):  # It then fails as a case of its own.
            theirs.update(recording_files(header)[1:])
    return [file for file in files if Path(file) not in theirs]


def _texts_or_pictures_in(file: str, columns: Collection[str], encoding: str | None) -> list[Case]:
    """For a model with a captioner. A table gives its texts, or else its pictures."""
    from conceptserve_dataio._datasets import is_input_file, is_table_file
    from conceptserve_runtime._common import InvalidInputError

    if is_input_file(Path(file), "text"):
        return _cases_in(file, columns, encoding, "text")
    if is_table_file(Path(file)):
        with suppress(InvalidInputError):  # It is raised below, unless it is the lack of `text`.
            cases = _cases_in(file, columns, encoding, "text")
            if not all(case.error for case in cases):
                return cases
    return _cases_in(file, columns, encoding, "image")


def _cases_in(
    file: str, columns: Collection[str], encoding: str | None, kind: str | None
) -> list[Case]:
    from conceptserve_dataio._datasets import read_input_rows

    path = Path(file)
    if kind and not _is_table(path, kind, encoding):
        return [Case(file, given={kind: _read_text(path, encoding) if kind == "text" else file})]
    cases = []
    for number, row in enumerate(read_input_rows(path, columns, encoding, kind), start=1):
        # What a row leaves empty, an option of the command may say.
        given = {name: part for name, part in row.given.items() if part not in (None, (), "")}
        given |= {kind: row.given.get(kind)} if kind else {}
        given |= {"features": row.values} if columns else {}
        cases.append(Case(file, number, given, row.error, row.kept))
    return cases


def _is_table(path: Path, kind: str, encoding: str | None) -> bool:
    """A recording can be a CSV file, and a graph is a JSON file."""
    from conceptserve_dataio._datasets import is_input_file, is_table_file

    if kind == "signal":
        return is_table_file(path) and not _is_recording(path, encoding)
    return is_table_file(path) and not (kind == "graph" and is_input_file(path, kind))


def _read_text(path: Path, encoding: str | None) -> str:
    from conceptserve_dataio._tables import open_text
    from conceptserve_runtime._common import NotFoundError, quoted

    if not os.path.exists(path):  # noqa: PTH110  A whole text is too long a name for `Path`.
        message = f"There is no file {quoted(str(path))}. To give a text itself, use --text."
        raise NotFoundError(message, reason="FILE_NOT_FOUND")
    return open_text(path, None, encoding).read()


def _is_recording(path: Path, encoding: str | None) -> bool:
    """Whether a CSV file holds samples, of which one channel may well be named "signal"."""
    from conceptserve_dataio._datasets import read_input_rows
    from conceptserve_dataio._tables import as_number
    from conceptserve_runtime._common import ConceptError
    from conceptserve_runtime._inputs import SIGNAL_SUFFIXES, recording_files

    if path.suffix.lower() not in SIGNAL_SUFFIXES:
        return False
    try:
        with path.open("rb") as file:
            if b"signal" not in file.read(_HEADER_BYTES).replace(b"\0", b"").lower():
                return True
        rows = read_input_rows(path, (), encoding, "signal")
    except (OSError, ConceptError):
        return True
    named = [Path(row.given["signal"]) for row in rows if not row.error]
    # A WFDB record's name can be a number too.
    samples = [each for each in named[:_CELLS_TRIED] if as_number(each.name) is not None]
    is_numeric = 2 * len(samples) > len(named[:_CELLS_TRIED])
    return is_numeric and not any(recording_files(each)[0].is_file() for each in samples)


def _files_in(folder: Path, kind: str | None) -> list[str]:
    from conceptserve_dataio._datasets import input_files, labels_files
    from conceptserve_runtime._common import InvalidInputError

    if files := labels_files(folder)[:1]:
        _log.info("Reading the rows of %s.", files[0])
    else:
        files = input_files(folder, tables=not kind, input=kind or "image")
    if not files:
        things = {None: "tables", "image": "pictures"}.get(kind, f"{kind}s")
        raise InvalidInputError(f"The folder {folder} holds no {things}.", reason="EMPTY_FOLDER")
    return list(map(str, files))


def with_groups(names: Sequence[str]) -> set[str]:
    """Returns the names, and the group or column of each `group::member`."""
    from conceptserve_runtime._bundle import GROUP_SEPARATOR

    return {*names, *(name.partition(GROUP_SEPARATOR)[0] for name in names)}


def number_cell(value: Any) -> str:
    """Writes a number for a `labels.csv`, in which 1.234 could be read as a thousand and more."""
    import numpy as np

    from conceptserve_dataio._tables import is_ambiguous

    text = np.format_float_positional(value, trim="-")
    return f"{text}0" if is_ambiguous(text) else text
