"""Builds a bundle from a run, and checks it against PyTorch."""

from ._build import Exported, Splits, build, checked_destination, model_name
from ._export import export, manifest_of, splits_of
