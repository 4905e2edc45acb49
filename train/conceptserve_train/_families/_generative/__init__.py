"""Families with a variational autoencoder inside."""

from .._base import Family

FAMILIES: dict[str, type[Family]] = {}
