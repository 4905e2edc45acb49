"""Reads a DataFrame or a list as a model's inputs, and builds the DataFrame of the answers."""

import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptserve_runtime._bundle import GROUP_SEPARATOR, Manifest
from conceptserve_runtime._common import InvalidInputError, PreconditionError, quoted, same_value
from conceptserve_runtime._inputs import input_column
from ._records import answer_columns, columns_of, with_kept

if TYPE_CHECKING:
    from pandas import DataFrame

_FILE = (str, os.PathLike, bytes, np.ndarray)
#: By the column of a model's input: the columns that give it.
_COLUMNS = {
    None: (),
    "image": ("image", "frame"),
    "text": ("text",),
    "signal": ("signal", "signal_rate", "signal_channels", "signal_unit"),
    "graph": ("graph",),
}


@dataclass(frozen=True)
class Inputs:
    """Each input's values under the model's names, and the index and columns to hand back."""

    rows: list[dict[str, Any]]
    kept: "DataFrame"
    #: That of the input beside any row.
    column: str | None


def require_tables(module: str, purpose: str) -> Any:
    """Imports a library of the `tables` extra, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise PreconditionError(
            f"{purpose} needs the `tables` extra ({error.name} is not installed). "
            "In conceptserve's folder, run: pip install '.[tables]'",
            reason="EXTRA_MISSING",
        ) from None


def is_many(given: object) -> bool:
    """Whether this is a list, or one of pandas' containers. It does not import pandas."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
    return isinstance(given, list | tuple) or "pandas" in libraries


def read_inputs(given: Any, model: Manifest) -> Inputs:
    """Takes a DataFrame, or a list or Series of rows or of the model's other inputs."""
    pandas = require_tables("pandas", "Predicting for a DataFrame or a list")
    groups = (name.partition(GROUP_SEPARATOR)[0] for name in model.feature_names)
    features, column = {*model.feature_names, *groups}, _column_in(given, model)
    wanted = {*features, *_COLUMNS[column]}
    if isinstance(given, pandas.DataFrame):
        if given.columns.has_duplicates:
            twice = given.columns[given.columns.duplicated()][0]
            raise InvalidInputError(f"The DataFrame has two columns named {quoted(twice)}.")
        names = _model_names(given.columns, wanted)
        _require_columns({*names.values()}, column, model)
        kept, items = given, given[list(names)].to_dict("records")
    else:
        if model.feature_names and not all(isinstance(each, Mapping) for each in given):
            raise InvalidInputError(
                f"The model {model.name!r} takes a DataFrame, or a list of rows that are dicts.",
                reason="WRONG_INPUT_KIND",
            )
        items = [each if _is_row(each, column) else {column: each} for each in given]
        index = given.index if isinstance(given, pandas.Series) else range(len(items))
        # As objects, so that one gap does not turn the id 7 into 7.0.
        kept = pandas.DataFrame([_kept(item, column) for item in items], index, dtype=object)
        names = _model_names(dict.fromkeys(name for item in items for name in item), wanted)

    def plain(value: object) -> object:
        return None if pandas.api.types.is_scalar(value) and pandas.isna(value) else value

    rows = [{names[n]: plain(value) for n, value in item.items() if n in names} for item in items]
    read = [own for own, name in names.items() if name in features]
    return Inputs(rows, kept.drop(columns=read), column)


def _column_in(given: Any, model: Manifest) -> str | None:
    """A model with a captioner is given pictures, unless they come under the name `text`."""
    if not model.captioner:
        return input_column(model)
    rows = [given.columns] if hasattr(given, "columns") else (r for r in given if _is_row(r, None))
    return "text" if any(_model_names(names, {"text"}) for names in rows) else "image"


def _is_row(given: object, column: str | None) -> bool:
    """A graph can be a dict too."""
    return isinstance(given, Mapping) and not (column == "graph" and "nodes" in given)


def keywords_of(
    row: Mapping[str, Any], model: Manifest, column: str | None, frame: int | None
) -> dict[str, Any]:
    """One of `Inputs.rows` as the keywords of `predict`. `frame` is for a row that has none."""
    features = {name: value for name, value in row.items() if name not in _COLUMNS[column]}
    keywords = {"features": features if model.feature_names else None, "frame": frame}
    if column == "image":
        image, own_frame = _picture_of(row)
        return keywords | {"image": image, "frame": frame if own_frame is None else own_frame}
    if column == "text":  # A gap is an empty text, and is refused as one.
        return keywords | {"text": "" if row.get("text") is None else row["text"]}
    if column == "signal":
        return keywords | _signal_of(row)
    if column == "graph":  # A gap is an empty file, and is refused as one.
        return keywords | {"graph": b"" if row.get("graph") is None else row["graph"]}
    return keywords


def _signal_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """A row's signal, and what the row says of it. An empty cell leaves that to the caller."""
    signal, rate, channels, unit = map(row.get, _COLUMNS["signal"])
    if not isinstance(signal, _FILE):
        problem = f"A signal is a path, a file's bytes or an array, not {quoted(signal)}."
        raise InvalidInputError(problem, reason="WRONG_INPUT_KIND")
    try:
        rate = None if rate is None or rate == "" else float(rate)
        names = channels.replace(";", ",").split(",") if isinstance(channels, str) else channels
        names = None if names is None else tuple(filter(None, map(str.strip, names)))
    except (TypeError, ValueError):
        problem = (
            "`signal_rate` is samples a second, and `signal_channels` is names joined by `;`, "
            f"not {quoted(rate)} and {quoted(channels)}."
        )
        raise InvalidInputError(problem, reason="WRONG_INPUT_KIND") from None
    said = {"rate": rate, "channels": names or None, "unit": str(unit) if unit else None}
    return {"signal": signal} | {name: each for name, each in said.items() if each is not None}


def _picture_of(row: Mapping[str, Any]) -> tuple[Any, int | None]:
    """A row's picture and frame."""
    image, frame = row.get("image"), row.get("frame")
    if not isinstance(image, _FILE):
        problem = f"A picture is a path, a file's bytes or an array, not {quoted(image)}."
        raise InvalidInputError(problem, reason="WRONG_INPUT_KIND")
    # One gap makes pandas store whole numbers as floats.
    number = "" if frame is None else str(frame).removesuffix(".0")
    if number and not number.isdecimal():
        problem = f"A frame is 0, 1, 2 and so on, not {quoted(frame)}."
        raise InvalidInputError(problem, reason="INVALID_FRAME")
    return image, int(number) if number else None


def to_frame(inputs: Inputs, records: Sequence[Mapping[str, Any]], model: Manifest) -> "DataFrame":
    """Puts the answers beside the columns that were kept, under the inputs' index."""
    import pandas

    kinds = answer_columns(model)
    names = columns_of(kinds, records)
    answers = pandas.DataFrame(list(records), columns=names)
    for flag in kinds.keys() & {"low_confidence", "truncated", "likely_mistake"}:
        answers[flag] = answers[flag].eq(True)
    answers = answers.astype({name: kind for name, kind in kinds.items() if kind is not str})
    kept = inputs.kept.rename(columns=with_kept(inputs.kept.columns, names))
    # Joined by position, since an index may repeat.
    joined = pandas.concat([kept.reset_index(drop=True), answers], axis=1)
    return joined.set_axis(kept.index)


def _model_names(columns: Iterable[Any], wanted: set[str]) -> dict[Any, str]:
    """Maps each column that the model reads to the model's spelling. An exact one comes first."""
    exact = {column: column for column in columns if column in wanted}
    found = {c: same_value(c.strip(), wanted - exact.keys()) for c in columns if isinstance(c, str)}
    return {column: name for column, name in found.items() if name} | exact


def _require_columns(present: set[str], column: str | None, model: Manifest) -> None:
    columns = (*_COLUMNS[column][:1], *model.feature_names)
    needed = {name: name.partition(GROUP_SEPARATOR)[0] for name in columns}
    if absent := [group for name, group in needed.items() if present.isdisjoint((name, group))]:
        raise InvalidInputError(
            f"The DataFrame lacks these columns: {quoted(list(dict.fromkeys(absent)), 600)}.",
            reason="MISSING_COLUMN",
        )


def _kept(item: Mapping[Any, Any], column: str | None) -> dict[str, Any]:
    """A path is handed back as text. A file's bytes or an array would only fill the table."""
    kept = dict(item)
    if isinstance(given := kept.get(column), str | os.PathLike):
        kept[column] = os.fspath(given)
    else:
        kept.pop(column, None)
    return kept
