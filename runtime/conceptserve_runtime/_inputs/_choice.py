"""Finds a model's input kind. This is the one place that tells the kinds apart."""

from collections.abc import Mapping
from typing import Protocol

from conceptserve_runtime._bundle import FeatureRange, Preprocessing
from ._images._input import ImageInput
from ._kind import InputKind
from ._row import RowInput


class _DescribesInput(Protocol):
    """A bundle's manifest, or a run's record."""

    @property
    def preprocessing(self) -> Preprocessing | None: ...
    @property
    def feature_names(self) -> tuple[str, ...]: ...
    @property
    def allow_missing(self) -> bool: ...


def input_kind(
    model: _DescribesInput, ranges: Mapping[str, FeatureRange] | None = None
) -> InputKind:
    """Returns the kind of input that a bundle or a run takes."""
    if model.preprocessing:
        return ImageInput(model.preprocessing)
    return RowInput(model.feature_names, allow_missing=model.allow_missing, ranges=ranges)
