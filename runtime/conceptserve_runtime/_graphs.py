"""Runs a bundle's two graphs on whole arrays."""

from collections.abc import Mapping, Sequence

import numpy as np

from conceptserve_runtime._arrays import Floats, Inputs
from conceptserve_runtime._bound_encoder import BoundEncoder
from conceptserve_runtime._bundle import Bundle
from conceptserve_runtime._cpus import usable_cpus
from conceptserve_runtime._cuda_driver import Gpu
from conceptserve_runtime._errors import BundleError, DeviceError, InvalidInputError
from conceptserve_runtime._manifest import ENCODER_FILE, HEAD_FILE
from conceptserve_runtime._sessions import (
    Device,
    GpuOptions,
    Session,
    cpu_session,
    cuda_session,
    unchecked_run,
)

HEAD_INPUTS = ("concept_probs", "context", "mask", "values")
HEAD_OUTPUTS = ("logits", "concepts")
#: The optional outputs that are the softmax of another, by that other's name.
PROBABILITIES = {"logits": "class_probs", "evidence_logits": "evidence_probs"}


class Graphs:
    """The encoder, on the chosen device, and the head, which is too small to gain from a GPU."""

    def __init__(
        self,
        bundle: Bundle,
        device: Device = "auto",
        threads: int | None = None,
        gpu: GpuOptions | None = None,
    ) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise InvalidInputError(f"The device must be auto, cpu or cuda, not {device!r}.")
        self.manifest = bundle.manifest
        self.device: Device = "cpu"
        # Why "auto" did not take CUDA, for the log.
        self.device_note = ""
        self._head = _load(HEAD_FILE, bundle, 1)
        self._run_head = unchecked_run(self._head)
        self._bound: BoundEncoder | None = None
        threads, gpu = threads or usable_cpus(), gpu or GpuOptions()
        self._encoder = self._load_encoder(bundle, device, threads, gpu)
        self._encoder_outputs = [output.name for output in self._encoder.get_outputs()]
        self.input_shape: list[int] = self._encoder.get_inputs()[0].shape[1:]

    def encode(self, inputs: Inputs) -> dict[str, Floats]:
        """Every output of the encoder, by name."""
        if self._bound:
            return self._bound(inputs)
        feed = {self.manifest.input_name: np.ascontiguousarray(inputs)}
        return dict(zip(self._encoder_outputs, self._encoder.run(None, feed), strict=True))

    def head(
        self, feed: Mapping[str, np.ndarray], outputs: Sequence[str] = HEAD_OUTPUTS
    ) -> dict[str, Floats]:
        """The named outputs of the head."""
        return dict(zip(outputs, self._run_head(outputs, feed, None), strict=True))

    def _load_encoder(
        self, bundle: Bundle, device: Device, threads: int, gpu: GpuOptions
    ) -> Session:
        if device != "cpu":
            try:
                session = cuda_session(bundle.files[ENCODER_FILE], threads, gpu)
                self._bound = _warmed_up(session, gpu)
            except DeviceError as error:
                if device == "cuda":
                    raise
                self.device_note = error.message
            else:
                self.device = "cuda"
                return session
        return _load(ENCODER_FILE, bundle, threads)


def _warmed_up(session: Session, gpu: GpuOptions) -> BoundEncoder:
    try:
        return BoundEncoder(session, gpu.max_batch_size, "cuda", gpu.index, Gpu(gpu.index).pin)
    except Exception as error:
        raise DeviceError(
            f"CUDA cannot be used: warming up batches of up to {gpu.max_batch_size} failed. If "
            f"memory ran out, allow more or lower the batch size. {error}"
        ) from error


def _load(name: str, bundle: Bundle, threads: int) -> Session:
    try:
        return cpu_session(bundle.files[name], threads)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise BundleError(f"ONNX Runtime cannot load the bundle's {name}: {error}") from error
