"""The Open Inference Protocol (KServe v2), on the same port."""

from ._protocol import inference_routes
