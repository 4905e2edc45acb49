"""Reads a DataFrame or a list as a model's inputs, and builds the DataFrame of the answers."""

import importlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conceptserve_runtime._bundle import GROUP_SEPARATOR, Manifest
from conceptserve_runtime._common import InvalidInputError, PreconditionError, quoted, same_value
from ._records import answer_columns, with_kept

if TYPE_CHECKING:
    from pandas import DataFrame

_PICTURE_COLUMNS = ("image", "frame")


@dataclass(frozen=True)
class Inputs:
    """Each input's values under the model's names, and the index and columns to hand back."""

    rows: list[dict[str, Any]]
    kept: "DataFrame"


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
    """Takes a DataFrame, or a list or Series of pictures or of rows."""
    pandas = require_tables("pandas", "Predicting for a DataFrame or a list")
    groups = (name.partition(GROUP_SEPARATOR)[0] for name in model.feature_names)
    wanted = {*model.feature_names, *groups} or {*_PICTURE_COLUMNS}
    if isinstance(given, pandas.DataFrame):
        if given.columns.has_duplicates:
            twice = given.columns[given.columns.duplicated()][0]
            raise InvalidInputError(f"The DataFrame has two columns named {quoted(twice)}.")
        names = _model_names(given.columns, wanted)
        _require_columns({*names.values()}, model)
        kept, items = given, given[list(names)].to_dict("records")
    else:
        if model.feature_names and not all(isinstance(each, Mapping) for each in given):
            raise InvalidInputError(
                f"The model {model.name!r} takes a DataFrame, or a list of rows that are dicts.",
                reason="WRONG_INPUT_KIND",
            )
        items = [each if isinstance(each, Mapping) else {"image": each} for each in given]
        index = given.index if isinstance(given, pandas.Series) else range(len(items))
        # As objects, so that one gap does not turn the id 7 into 7.0.
        kept = pandas.DataFrame(list(map(_without_pixels, items)), index, dtype=object)
        names = _model_names(dict.fromkeys(name for item in items for name in item), wanted)

    def plain(value: object) -> object:
        return None if pandas.api.types.is_scalar(value) and pandas.isna(value) else value

    rows = [{names[n]: plain(value) for n, value in item.items() if n in names} for item in items]
    return Inputs(rows, kept.drop(columns=list(names)) if model.feature_names else kept)


def picture_of(row: Mapping[str, Any]) -> tuple[Any, int | None]:
    """A row's picture and frame."""
    image, frame = row.get("image"), row.get("frame")
    if not isinstance(image, str | os.PathLike | bytes | np.ndarray):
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

    kinds = answer_columns(model.classes, model.concepts)
    names = list(dict.fromkeys([*kinds, *(name for record in records for name in record)]))
    answers = pandas.DataFrame(list(records), columns=names)
    answers["low_confidence"] = answers["low_confidence"].eq(True)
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


def _require_columns(present: set[str], model: Manifest) -> None:
    needed = {name: name.partition(GROUP_SEPARATOR)[0] for name in model.feature_names or ["image"]}
    if absent := [group for name, group in needed.items() if present.isdisjoint((name, group))]:
        raise InvalidInputError(
            f"The DataFrame lacks these columns: {quoted(list(dict.fromkeys(absent)), 600)}.",
            reason="MISSING_COLUMN",
        )


def _without_pixels(item: Mapping[str, Any]) -> dict[str, Any]:
    """A path is handed back as text. A picture's bytes or array would only fill the table."""
    kept = dict(item)
    if isinstance(image := kept.get("image"), str | os.PathLike):
        kept["image"] = os.fspath(image)
    else:
        kept.pop("image", None)
    return kept
