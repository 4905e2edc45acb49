"""Families that are built on what an expert states: rules, or a graph of causes."""

from .._base import Family

FAMILIES: dict[str, type[Family]] = {}
