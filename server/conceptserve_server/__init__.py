"""Serves bundles over gRPC. Only the names in `__all__` are public."""

from conceptserve_server._serve import serve
from conceptserve_server._settings import Settings

__all__ = ["Settings", "serve"]
