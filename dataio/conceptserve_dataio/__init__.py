"""Reads labelled data sets: a folder with `labels.csv`. Only the names in `__all__` are public."""

from conceptserve_dataio._datasets import LabelledData, read_data, read_data_for

__all__ = ["LabelledData", "read_data", "read_data_for"]
