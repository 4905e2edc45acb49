"""Finds a model's input kind. This is the one place that tells the kinds apart."""

from collections.abc import Mapping
from typing import Protocol

from conceptserve_runtime._bundle import (
    TOKENIZER_FILE,
    FeatureRange,
    GraphFormat,
    Preprocessing,
    SignalFormat,
    TextFormat,
)
from ._graphs._input import GraphInput
from ._images._input import ImageInput
from ._kind import InputKind
from ._row import RowInput
from ._signals._input import SignalInput
from ._text import TextInput
from ._with_row import WithRow

#: What a message calls each kind, by its name.
NOUNS = {
    kind.name: kind.noun for kind in (ImageInput, TextInput, SignalInput, GraphInput, RowInput)
}


class _DescribesInput(Protocol):
    """A bundle's manifest, or a run's record."""

    @property
    def preprocessing(self) -> Preprocessing | None: ...
    @property
    def text(self) -> TextFormat | None: ...
    @property
    def signal(self) -> SignalFormat | None: ...
    @property
    def graph(self) -> GraphFormat | None: ...
    @property
    def feature_names(self) -> tuple[str, ...]: ...
    @property
    def allow_missing(self) -> bool: ...


def input_kind(
    model: _DescribesInput,
    ranges: Mapping[str, FeatureRange] | None = None,
    files: Mapping[str, bytes] | None = None,
) -> InputKind:
    """Returns the kind of input that a bundle or a run takes. To prepare one may need `files`."""
    row = RowInput(model.feature_names, allow_missing=model.allow_missing, ranges=ranges)
    if model.preprocessing:
        return with_row(ImageInput(model.preprocessing), row)
    if model.text:
        return with_row(TextInput(model.text, (files or {}).get(TOKENIZER_FILE, b"")), row)
    if model.signal:
        return with_row(SignalInput(model.signal), row)
    if model.graph:
        return with_row(GraphInput(model.graph), row)
    return row


def with_row(main: InputKind | None, row: RowInput) -> InputKind:
    """Returns both together, or the one that there is. A row may have no columns."""
    return WithRow(main, row) if main and row.row_width else main or row


def input_column(model: _DescribesInput) -> str | None:
    """Names the column of a model's input, such as `text`. None if it takes a row alone."""
    formats = {
        ImageInput.name: model.preprocessing,
        TextInput.name: model.text,
        SignalInput.name: model.signal,
        GraphInput.name: model.graph,
    }
    return next(filter(formats.get, formats), None)
