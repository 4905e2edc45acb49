"""Runs a bundle with ONNX Runtime: no torch, no gRPC. Only the names in `__all__` are public."""

import os

# Read once, when onnxruntime is imported; its own switch can miss the first event.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from conceptserve_runtime._advice import ClassExplanation, Explanation
from conceptserve_runtime._bundle import Group, Schema
from conceptserve_runtime._common import ConceptError
from conceptserve_runtime._decision import CANNOT_JUDGE
from conceptserve_runtime._model import Answer, ConceptModel, Counterfactual, Suggestion

__all__ = [
    "CANNOT_JUDGE",
    "Answer",
    "ClassExplanation",
    "ConceptError",
    "ConceptModel",
    "Counterfactual",
    "Explanation",
    "Group",
    "Schema",
    "Suggestion",
]
