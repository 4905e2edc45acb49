"""Writes a data folder from the official download of a public data set."""

from ._convert import prepare_data
