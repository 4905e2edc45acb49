"""Adapts a bundle to a new site from a few confirmed cases, without training its backbone."""

from ._adapt import adapt
from ._report import Adapted
