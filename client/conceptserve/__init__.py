"""Clients for a conceptserve server. Only the names in `__all__` are public."""

from conceptserve._async_client import AsyncClient
from conceptserve._client import Client
from conceptserve._errors import ConceptServeError
from conceptserve._results import ConceptGroup, ModelInfo, Prediction

__all__ = ["AsyncClient", "Client", "ConceptGroup", "ConceptServeError", "ModelInfo", "Prediction"]
