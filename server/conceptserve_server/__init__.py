"""Serves bundles over gRPC and HTTP. Only the names in `__all__` are public."""

from conceptserve_server._process import Settings
from conceptserve_server._serve import serve

__all__ = ["Settings", "serve"]
