"""Triton's Python backend: nvidia-pytriton's build has no ONNX Runtime backend."""

import numpy as np
import triton_python_backend_utils as triton
from graphs import Graphs


class TritonPythonModel:
    def initialize(self, arguments):
        self._graphs = Graphs()
        self._predicts = arguments["model_name"].startswith("predict")

    def execute(self, requests):
        inputs = [request.inputs()[0].as_numpy() for request in requests]
        if self._predicts:
            rows = self._graphs.predict([file.tobytes() for file in inputs])
        else:
            rows = self._graphs.intervene(np.concatenate(inputs))
        # Either each request has one row, or there is one request.
        parts = rows[:, None] if len(rows) == len(requests) else [rows]
        return [triton.InferenceResponse([triton.Tensor("out", part)]) for part in parts]
