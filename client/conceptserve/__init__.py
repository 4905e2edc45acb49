"""Clients for a conceptserve server. Only the names in `__all__` are public."""

from conceptserve._client import AsyncClient, Client
from conceptserve._results import (
    CANNOT_JUDGE,
    ClassExplanation,
    ConceptGroup,
    ConceptServeError,
    Counterfactual,
    Explanation,
    MemoryEntry,
    ModelInfo,
    Prediction,
    Suggestion,
)

__all__ = [
    "CANNOT_JUDGE",
    "AsyncClient",
    "ClassExplanation",
    "Client",
    "ConceptGroup",
    "ConceptServeError",
    "Counterfactual",
    "Explanation",
    "MemoryEntry",
    "ModelInfo",
    "Prediction",
    "Suggestion",
]
