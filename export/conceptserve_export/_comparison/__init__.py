"""Trains, exports and evaluates several families side by side."""

from conceptserve_export._comparison._bench import Bench
from conceptserve_export._comparison._compare import compare

__all__ = ["Bench", "compare"]
