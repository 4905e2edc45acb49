"""Builds a bundle from a run, and checks it against PyTorch."""

from ._assemble import model_name, synthetic_inputs
from ._build import Splits, build
from ._export import Exported, export, manifest_of, splits_of
from ._parity import Parity, measure_parity, require_parity
