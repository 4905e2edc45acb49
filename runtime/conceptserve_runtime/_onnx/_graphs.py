"""Runs a bundle's two graphs on whole arrays."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from conceptserve_runtime._bundle import ENCODER_FILE, HEAD_FILE, Bundle
from conceptserve_runtime._common import (
    BundleError,
    DeviceError,
    DeviceFailedError,
    Floats,
    Inputs,
    usable_cpus,
)
from conceptserve_runtime._inputs import Feed, input_kind
from ._bound_encoder import BoundEncoder
from ._cells import HEAT_MAP_BRANCH, CellEncoder
from ._gpu import Gpu, GpuOptions, Tuning
from ._reducing import Addition, reduced
from ._sessions import Device, Session, cpu_session, cuda_session, native, tensorrt_session

HEAD_INPUTS = ("concept_probs", "context", "mask", "values")
HEAD_OUTPUTS = ("logits", "concepts")
#: The optional outputs that are the softmax of another, by that other's name.
PROBABILITIES = {"logits": "class_probs", "evidence_logits": "evidence_probs"}

# A CUDA graph belongs to the thread that captured it, and a run on another thread spoils a
# capture. So where graphs are asked for, all of a process's encoders run here.
_CUDA_GRAPH_THREAD = ThreadPoolExecutor(1, "cuda-graphs")


class Graphs:
    """A bundle's two sessions: the encoder, on `gpu` or the CPU, and the head, on the CPU."""

    def __init__(
        self,
        bundle: Bundle,
        threads: int | None = None,
        gpu: GpuOptions | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self.manifest = bundle.manifest
        self.device: Device = "cuda" if gpu else "cpu"
        self.tuning = tuning
        self.input = kind = input_kind(self.manifest, self.manifest.feature_ranges, bundle.files)
        if tuning and not kind.is_fixed:
            raise DeviceError(f"it needs one input of one shape, and the model takes {kind.noun}.")
        self.head_session = head = _on_cpu(HEAD_FILE, bundle, 1)
        self.run_head, self._head_graph = native(head).run, bundle.files[HEAD_FILE]
        graph, threads = bundle.files[ENCODER_FILE], threads or usable_cpus()
        if gpu and tuning is Tuning.TENSORRT:
            self._encoder = tensorrt_session(graph, threads, gpu, bundle.manifest)
        elif gpu:
            self._encoder = cuda_session(graph, threads, gpu, tuning)
        else:
            self._encoder = _on_cpu(ENCODER_FILE, bundle, threads)
        self._bound = _warmed_up(self._encoder, gpu, tuning) if gpu and kind.is_fixed else None
        branch = self._encoder.get_modelmeta().custom_metadata_map.get(HEAT_MAP_BRANCH)
        self.cell_encoder = CellEncoder(graph, branch, threads) if branch else None
        self._encoder_outputs = [output.name for output in self._encoder.get_outputs()]
        #: Of one item, for each of the encoder's inputs. None is an axis that varies.
        self.input_shapes = [
            [size if isinstance(size, int) else None for size in each.shape[1:]]
            for each in self._encoder.get_inputs()
        ]
        #: On a GPU, the sizes that a batch is padded to. Each has kernels of its own.
        self.batch_sizes = self._bound.sizes if self._bound else []

    def encode(self, inputs: Inputs) -> dict[str, Floats]:
        """Runs the encoder, and returns every output by name."""
        if self._bound:
            return self._bound(inputs)
        return dict(zip(self._encoder_outputs, self.input.run(self._run, inputs), strict=True))

    def _run(self, feed: Feed) -> Sequence[Floats]:
        try:
            outputs: Sequence[Floats] = self._encoder.run(None, feed)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            if self.device == "cpu":
                raise
            raise DeviceFailedError(f"The encoder failed on {self.device}: {error}") from error
        return outputs

    def head(
        self, feed: Mapping[str, np.ndarray], outputs: Sequence[str] = HEAD_OUTPUTS
    ) -> dict[str, Floats]:
        """Runs the head, and returns the named outputs."""
        return dict(zip(outputs, self.head_session.run(outputs, feed), strict=True))

    def reduced_head(self, outputs: Sequence[str], additions: Sequence[Addition]) -> Session:
        """Opens the part of the head that gives `outputs`, with the additions after it."""
        return cpu_session(reduced(self._head_graph, outputs, additions), 1)


def _on_cpu(name: str, bundle: Bundle, threads: int) -> Session:
    try:
        return cpu_session(bundle.files[name], threads)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise BundleError(f"ONNX Runtime cannot load the bundle's {name}: {error}") from error


def _warmed_up(session: Session, gpu: GpuOptions, tuning: Tuning | None) -> BoundEncoder:
    try:
        return BoundEncoder(
            session,
            gpu.max_batch_size,
            "cuda",
            gpu.index,
            Gpu(gpu.index).pin,
            captured=tuning is Tuning.CUDA_GRAPHS,
            thread=_CUDA_GRAPH_THREAD if Tuning.CUDA_GRAPHS in gpu.tunings else None,
        )
    except Exception as error:
        raise DeviceError(
            f"CUDA cannot be used: warming up batches of up to {gpu.max_batch_size} failed. If "
            f"memory ran out, allow more or lower the batch size. {error}"
        ) from error
