"""Writes a data folder from the official download of a public data set, or draws a sample one."""

from ._convert import prepare_data, prepare_sample
