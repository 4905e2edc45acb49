"""How the encoder uses a GPU, and the same as ONNX Runtime's providers take it."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import onnxruntime as ort

from conceptserve_runtime._bundle import Manifest
from conceptserve_runtime._common import cache_folder
from conceptserve_runtime._inputs import input_kind


class Tuning(StrEnum):
    """A faster way to run on a GPU. Of those that are asked for, the first that works is taken."""

    TENSORRT = "TensorRT"
    CUDA_GRAPHS = "CUDA graphs"


@dataclass(frozen=True)
class GpuOptions:
    """How the encoder uses a GPU, if it runs on one."""

    #: Which GPU, counted from 0 among those that CUDA_VISIBLE_DEVICES leaves.
    index: int = 0
    #: For one model's weights and working memory. CUDA's own context comes on top.
    memory_limit_mb: int | None = None
    #: The largest batch that is warmed up. A larger one runs in parts.
    max_batch_size: int = 32
    tunings: frozenset[Tuning] = frozenset()
    #: Where TensorRT's engines are kept. By default, in the user's cache.
    tensorrt_cache: Path | None = None
    #: Lets float32 be multiplied with a 10-bit mantissa, which is faster.
    tf32: bool = True

    def for_cuda(self, tuning: Tuning | None = None) -> dict[str, str]:
        """As the CUDA provider takes them."""
        options = {
            "device_id": str(self.index),
            # The shapes are few and known, so doubling the arena would only waste memory.
            "arena_extend_strategy": "kSameAsRequested",
            "use_tf32": str(int(self.tf32)),
            "enable_cuda_graph": str(int(tuning is Tuning.CUDA_GRAPHS)),
        }
        if self.memory_limit_mb is not None:
            options["gpu_mem_limit"] = str(self.memory_limit_mb << 20)
            # Otherwise cuDNN's search for kernels takes as much as it can get.
            options["cudnn_conv_use_max_workspace"] = "0"
        return options

    def for_tensorrt(self, graph: bytes, manifest: Manifest, card: str) -> dict[str, str]:
        """As the TensorRT provider takes them. Makes the folder for this graph's engines."""
        kind = input_kind(manifest)

        def shapes(batch: int) -> str:
            return f"{kind.name}:{'x'.join(map(str, (batch, *kind.shape)))}"

        # The provider knows an engine by the graph's names, which all our encoders share.
        identity = hashlib.sha256(graph)
        identity.update(repr((ort.__version__, card, self.max_batch_size)).encode())
        folder = (self.tensorrt_cache or cache_folder() / "tensorrt") / identity.hexdigest()[:32]
        # Apart for each GPU, since their workers build at the same time.
        folder /= f"gpu-{self.index}"
        folder.mkdir(parents=True, exist_ok=True)
        options = {
            "device_id": str(self.index),
            "trt_fp16_enable": str(manifest.precision == "fp16"),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": str(folder),
            # With these, the engine is built once, at load, for every batch size.
            "trt_profile_min_shapes": shapes(1),
            "trt_profile_opt_shapes": shapes(self.max_batch_size),
            "trt_profile_max_shapes": shapes(self.max_batch_size),
        }
        if self.memory_limit_mb is not None:
            options["trt_max_workspace_size"] = str(self.memory_limit_mb << 20)
        return options
