"""Reports that train models to find their figures: `conceptserve analyze` and `compare`."""

# First, because it switches ONNX Runtime's telemetry off before anything imports ONNX Runtime.
import conceptserve_runtime as _runtime  # noqa: F401

__all__: list[str] = []
