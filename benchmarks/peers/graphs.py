"""What every peer and the bare loop run: a bundle's two graphs on raw floats, with no checks.

It imports only what each peer's own environment has.
"""

import io
import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

_BILINEAR = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))


class Graphs:
    def __init__(self, bundle: str | None = None) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        folder = bundle or os.environ["BENCH_BUNDLE"]
        self._encoder, self._head = (
            ort.InferenceSession(f"{folder}/{name}.onnx", options, ["CPUExecutionProvider"])
            for name in ("encoder", "head")
        )
        self._concepts = self._head.get_inputs()[0].shape[1]
        _, self._height, self._width, _ = self._encoder.get_inputs()[0].shape
        manifest = json.loads(Path(folder, "manifest.json").read_text())
        self._resizer = Resizer() if manifest["preprocessing"].get("resizer") == "simd" else None

    def decode(self, file: bytes) -> np.ndarray:
        """Resizes as the bundle says, so that all servers run the graphs on the same pixels."""
        image, size = Image.open(io.BytesIO(file)), (self._width, self._height)
        image.draft(None, (2 * max(size),) * 2)
        if not self._resizer:
            return np.asarray(image.resize(size, Image.Resampling.BILINEAR))
        self._resizer.resize_pil(image, resized := Image.new("RGB", size, None), _BILINEAR)
        return np.asarray(resized)

    def predict(self, files: list[bytes]) -> np.ndarray:
        """A row for each file: class probabilities, concept probabilities, context."""
        images = np.stack([self.decode(file) for file in files])
        probs, context = self._encoder.run(["concept_probs", "context"], {"image": images})
        nothing = np.zeros_like(probs)
        return np.hstack([self._answer(probs, context, nothing, nothing), context])

    def intervene(self, rows: np.ndarray) -> np.ndarray:
        """From rows of mask, values, concept probabilities and context, to classes and concepts."""
        k = self._concepts
        return self._answer(
            rows[:, 2 * k : 3 * k], rows[:, 3 * k :], rows[:, :k], rows[:, k : 2 * k]
        )

    def _answer(self, probs, context, mask, values) -> np.ndarray:
        feed = {"concept_probs": probs, "context": context, "mask": mask, "values": values}
        return np.concatenate(self._head.run(["class_probs", "concepts"], feed), axis=1)
