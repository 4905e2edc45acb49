"""The column that holds each row's input, such as its image, and the columns that go with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from conceptserve_dataio._tables import Column, Table, as_number, name_key
from conceptserve_runtime._bundle import LATEST_EDITION, GraphFormat, Preprocessing, SignalFormat
from conceptserve_runtime._common import InvalidInputError, NotFoundError, quoted, track
from conceptserve_runtime._inputs import (
    GraphInput,
    ImageInput,
    SignalInput,
    TextInput,
    channel_names,
    check_text,
    fit_format,
    fit_graph_format,
)
from ._images import check_paths, frames, is_frame, locate
from ._sources import GraphFile, PictureFile, SignalFile, Source, TextCell
from ._splits import texts_of

_File = TypeVar("_File")
_Content = TypeVar("_Content")
_SMALL = ImageInput(Preprocessing(height=32, width=32, edition=LATEST_EDITION))
# Enough to tell what most recordings are like.
_MOST_SURVEYED = 200
# Those of one file. A library that is missing is no fault of any, and is raised once.
_FAULTS = (InvalidInputError, NotFoundError)


class InputColumn(ABC):
    """How a table gives one kind of input."""

    name: ClassVar[str]
    #: Completes "..., which ...", for a table that lacks the column.
    holds: ClassVar[str]
    #: Completes "This model takes ...", for a table of inputs that cannot be read.
    in_a_table: ClassVar[str]
    #: Whether its cells are paths.
    is_file: ClassVar[bool] = True
    #: Its own column and those that go with it, each with a function that refuses a wrong cell.
    checks: ClassVar[Mapping[str, Callable[[Column], object]]]

    def column(self, table: Table) -> Column:
        """Finds the column, without checking its cells."""
        return table.require(self.name, self.holds)

    def sources(self, table: Table) -> tuple[Source, ...]:
        """Returns each row's input. Raises for the first cell that cannot be one."""
        self.column(table)
        for name, check in self.checks.items():
            if column := table.find(name):
                check(column)
        return tuple(filter(None, self.found(table)))

    @abstractmethod
    def found(self, table: Table) -> Sequence[Source | None]:
        """Returns each row's input, or None where its cell cannot be one."""

    @abstractmethod
    def examiner(self, sources: Sequence[Any]) -> Callable[[Any], Hashable]:
        """Returns a function that reads one of them, and gives what is equal for equal inputs."""

    @abstractmethod
    def keywords(self, cells: Mapping[str, Any], file: Path) -> dict[str, Any]:
        """Returns one row's cells as keywords of `predict`. `file` is where its path leads."""

    def _path(self, cells: Mapping[str, Any], file: Path, noun: str) -> str:
        stated = cells.get(self.name)
        if not isinstance(stated, str) or not stated or "\0" in stated:
            problem = f"The row's `{self.name}` must be a {noun}'s path, not {quoted(stated)}."
            raise InvalidInputError(problem, reason="INVALID_PATH")
        return str(file)

    def names(self, table: Table) -> list[str]:
        """Names each row's input. Rows with one name are drawn into one split."""
        return [
            f"{self.name} {text}".replace("\\", "/") for text in texts_of(table.find(self.name))
        ]


class _Images(InputColumn):
    name = ImageInput.name
    holds = "holds each picture's path (without pictures, use --features or --input)"
    in_a_table = "pictures, or a column `image` of their paths"
    checks: ClassVar = {name: lambda column: check_paths(column, "an image"), "frame": frames}

    def found(self, table: Table) -> Sequence[Source | None]:
        stated = texts_of(table.find("frame")) or [""] * len(table)
        return [
            path and PictureFile(path, int(frame) if is_frame(frame) else None)
            for path, frame in zip(_paths(self.column(table)), stated, strict=True)
        ]

    def examiner(self, sources: Sequence[PictureFile]) -> Callable[[PictureFile], Hashable]:
        return lambda picture: picture.prepare(_SMALL).digest

    def keywords(self, cells: Mapping[str, Any], file: Path) -> dict[str, Any]:
        # One gap makes pandas store whole numbers as floats.
        path, frame = self._path(cells, file, "picture"), _text(cells, "frame").removesuffix(".0")
        if frame and not is_frame(frame):
            problem = f"The row's `frame` must be 0, 1, 2 and so on, or empty; not {quoted(frame)}."
            raise InvalidInputError(problem, reason="INVALID_FRAME")
        return {self.name: path, "frame": int(frame) if frame else None}


def _check_texts(column: Column) -> None:
    column.require_filled("Every row needs a text.")
    for value in column.values:
        try:
            check_text(value)
        except InvalidInputError as error:
            raise column.cell_error(value, error.message, error.reason) from None


class _Texts(InputColumn):
    name, holds = TextInput.name, "holds each row's text"
    in_a_table, is_file = "a column `text`", False
    checks: ClassVar = {name: _check_texts}

    def found(self, table: Table) -> Sequence[Source | None]:
        column = self.column(table)
        rows = zip(texts_of(column), column.row_numbers.tolist(), strict=True)
        return [TextCell(text, table.source, number) if text else None for text, number in rows]

    def examiner(self, sources: Sequence[TextCell]) -> Callable[[TextCell], Hashable]:
        return lambda cell: name_key(cell.text)

    def keywords(self, cells: Mapping[str, Any], file: Path) -> dict[str, Any]:
        check_text(text := _text(cells, self.name))
        return {self.name: text}

    def names(self, table: Table) -> list[str]:
        return [f"{self.name} {name_key(text)}" for text in texts_of(table.find(self.name))]


def _rate(text: str) -> float | None:
    """The samples a second in a cell such as "500" or "500 Hz"; None if it holds no rate."""
    rate = as_number(text.casefold().removesuffix("hz").strip())
    return rate if rate and rate > 0 and text[:1].isdigit() else None


def _check_rates(column: Column) -> None:
    for value in column.known:
        if _rate(value) is None:
            problem = f"{quoted(value)} is not a number of samples a second."
            raise column.cell_error(value, problem, "INVALID_RATE")


class _Signals(InputColumn):
    name, holds = SignalInput.name, "holds each recording's path"
    in_a_table = "recordings, or a column `signal` of their paths"
    checks: ClassVar = {
        name: lambda column: check_paths(column, "a recording"),
        "signal_rate": _check_rates,
        "signal_channels": lambda column: None,
        "signal_unit": lambda column: None,
    }

    def found(self, table: Table) -> Sequence[Source | None]:
        beside = (texts_of(table.find(name)) or [""] * len(table) for name in list(self.checks)[1:])
        return [
            path and SignalFile(path, _rate(rate), channel_names(channels), unit)
            for path, rate, channels, unit in zip(_paths(self.column(table)), *beside, strict=True)
        ]

    def examiner(self, sources: Sequence[SignalFile]) -> Callable[[SignalFile], Hashable]:
        try:
            kind = SignalInput(usual_format(sources))
        except _FAULTS:  # Then each recording says what is wrong with it.
            return lambda file: len(file.read_channels()) and file.digest()
        return lambda file: file.prepare(kind).digest

    def keywords(self, cells: Mapping[str, Any], file: Path) -> dict[str, Any]:
        path, rate = self._path(cells, file, "recording"), _text(cells, "signal_rate")
        if rate and _rate(rate) is None:
            problem = f"The row's `signal_rate` must be samples a second, not {quoted(rate)}."
            raise InvalidInputError(problem, reason="INVALID_RATE")
        channels, unit = channel_names(_text(cells, "signal_channels")), _text(cells, "signal_unit")
        return {self.name: path, "rate": _rate(rate), "channels": channels, "unit": unit}


class _Graphs(InputColumn):
    name, holds = GraphInput.name, "holds each graph's path"
    in_a_table = "graphs, or a column `graph` of their paths"
    checks: ClassVar = {name: lambda column: check_paths(column, "a graph")}

    def found(self, table: Table) -> Sequence[Source | None]:
        return [path and GraphFile(path) for path in _paths(self.column(table))]

    def examiner(self, sources: Sequence[GraphFile]) -> Callable[[GraphFile], Hashable]:
        try:
            kind = GraphInput(usual_graph_format(sources))
        except _FAULTS:  # Then each file says what is wrong with it.
            return lambda file: len(file.read()) and file.digest()
        return lambda file: file.prepare(kind).digest

    def keywords(self, cells: Mapping[str, Any], file: Path) -> dict[str, Any]:
        return {self.name: self._path(cells, file, "graph")}


def usual_format(files: Sequence[SignalFile]) -> SignalFormat:
    """Finds what most of the recordings are like. It passes over those that cannot be read."""
    surveyed = files[:: -(-len(files) // _MOST_SURVEYED) or 1]
    return fit_format(_readable(surveyed, SignalFile.read_channels, "Recordings"))


def usual_graph_format(files: Sequence[GraphFile]) -> GraphFormat:
    """Finds what most of the graphs are like. It passes over those that cannot be read."""
    return fit_graph_format(_readable(files, GraphFile.read, "Graphs"))


def _readable(
    files: Sequence[_File], read: Callable[[_File], _Content], title: str
) -> Iterable[_Content]:
    is_any = False
    for file in track(files, title, len(files)):
        with suppress(*_FAULTS):
            yield read(file)
            is_any = True
    if files and not is_any:
        read(files[0])  # Raises why.


def _text(cells: Mapping[str, Any], name: str) -> str:
    return "" if (value := cells.get(name)) is None else str(value)


def _paths(column: Column) -> list[Any]:
    paths = [
        path if value and "\0" not in value else None
        for value, path in zip(column.values, locate(column), strict=True)
    ]
    return [paths[code] for code in column.codes.tolist()]


INPUT_COLUMNS: dict[str, InputColumn] = {
    each.name: each for each in (_Images(), _Texts(), _Signals(), _Graphs())
}


def choose_input(
    table: Table, named: str | None, has_features: bool, ignore: Sequence[str] = ()
) -> InputColumn | None:
    """Returns the input that is `named`. With no name or features, the first that the table has."""
    if named and named not in INPUT_COLUMNS:
        raise InvalidInputError(
            f"The input is one of {', '.join(INPUT_COLUMNS)}, not {quoted(named)}. "
            "For a table's own columns, use --features.",
            reason="INVALID_SETTING",
        )
    if named or has_features:
        return INPUT_COLUMNS[named] if named else None
    present = [name for name in INPUT_COLUMNS if table.find(name)]
    wanted = [name for name in present if name not in map(name_key, ignore)]
    return INPUT_COLUMNS[(wanted or present or [ImageInput.name])[0]]
