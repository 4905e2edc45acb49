"""Builds a bundle from a run, and checks it against PyTorch."""

from ._build import Exported, Splits, build, checked_destination, export, export_run, model_name
