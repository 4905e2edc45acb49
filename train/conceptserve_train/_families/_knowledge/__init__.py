"""Families that are built on what an expert states: rules, or a graph of causes."""

from .._base import Family
from ._causal import Causal
from ._logic import Logic

FAMILIES: dict[str, type[Family]] = {"logic": Logic, "causal": Causal}
