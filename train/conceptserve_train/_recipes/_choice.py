"""Finds the recipe for an input. This is the one place in training that tells the kinds apart."""

from torch import nn

from conceptserve_runtime._inputs import GraphInput, ImageInput, RowInput, SignalInput, TextInput
from ._graph import GraphRecipe
from ._image import ImageRecipe
from ._recipe import Recipe
from ._row import RowRecipe, WithRowRecipe
from ._signal import SignalRecipe
from ._text import TextRecipe

_RECIPES: dict[str, type[Recipe]] = {
    ImageInput.name: ImageRecipe,
    TextInput.name: TextRecipe,
    SignalInput.name: SignalRecipe,
    GraphInput.name: GraphRecipe,
}


def recipe_for(column: str | None, row: RowInput, own: nn.Module | None) -> Recipe:
    """Returns the recipe for the input in `column`, for a row, or for both."""
    if column is None:
        return RowRecipe(own, row)
    main = _RECIPES[column](own)
    return WithRowRecipe(main, row) if row.row_width else main
