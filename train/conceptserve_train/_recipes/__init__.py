"""Recipes: all that differs between the kinds of input in training, from defaults to backbones."""

from ._choice import recipe_for
from ._image import find_sample_ranges
from ._recipe import Recipe, invalid_setting, parts_of
