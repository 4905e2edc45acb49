"""Builds a bundle from a run, and checks it against PyTorch."""

from ._build import Exported, Splits, build, checked_destination, model_name
from ._export import AskedPrecision, export, export_run
