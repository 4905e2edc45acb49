"""Families with a variational autoencoder inside."""

from .._base import Family
from ._cf_cbm import CounterfactualCBM
from ._glancenet import GlanceNet

FAMILIES: dict[str, type[Family]] = {"cf-cbm": CounterfactualCBM, "glancenet": GlanceNet}
