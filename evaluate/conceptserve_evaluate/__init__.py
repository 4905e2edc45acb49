"""Measures a bundle on labelled data, with no torch. Only the names in `__all__` are public."""

from conceptserve_evaluate._measures import CurvePoint, Evaluation, evaluate

__all__ = ["CurvePoint", "Evaluation", "evaluate"]
