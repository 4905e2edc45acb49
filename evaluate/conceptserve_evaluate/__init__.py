"""Measures a bundle on labelled data, with no torch. Only the names in `__all__` are public."""

from conceptserve_evaluate._evaluate import evaluate
from conceptserve_evaluate._measures import CurvePoint, Evaluation

__all__ = ["CurvePoint", "Evaluation", "evaluate"]
