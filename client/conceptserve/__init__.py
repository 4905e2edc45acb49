"""Clients for a conceptserve server. Only the names in `__all__` are public."""

from conceptserve._client import AsyncClient, Client
from conceptserve._results import (
    CANNOT_JUDGE,
    Case,
    ClassExplanation,
    ConceptGroup,
    ConceptServeError,
    Confirmation,
    Counterfactual,
    Explanation,
    FeatureRange,
    GraphInput,
    HeatMaps,
    MemoryEntry,
    ModelInfo,
    Prediction,
    SignalInput,
    Suggestion,
    TextInput,
)

__all__ = [
    "CANNOT_JUDGE",
    "AsyncClient",
    "Case",
    "ClassExplanation",
    "Client",
    "ConceptGroup",
    "ConceptServeError",
    "Confirmation",
    "Counterfactual",
    "Explanation",
    "FeatureRange",
    "GraphInput",
    "HeatMaps",
    "MemoryEntry",
    "ModelInfo",
    "Prediction",
    "SignalInput",
    "Suggestion",
    "TextInput",
]
