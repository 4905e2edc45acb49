"""Turns a run into a bundle that needs no torch. Only the names in `__all__` are public."""

# First, because it switches ONNX Runtime's telemetry off before anything imports ONNX Runtime.
import conceptserve_runtime as _runtime  # noqa: F401
from conceptserve_export._adapt import Adapted, adapt
from conceptserve_export._bundling import Exported, export
from conceptserve_export._import import import_checkpoint
from conceptserve_export._wrap import wrap

__all__ = ["Adapted", "Exported", "adapt", "export", "import_checkpoint", "wrap"]
