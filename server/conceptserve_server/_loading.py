"""Loads one version of a model, and proves it before it takes traffic."""

from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._bundle import Bundle, read_bundle
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Prepared
from conceptserve_runtime._onnx import GpuOptions, Tuning
from conceptserve_server._layout import Found
from conceptserve_server._process import Settings, count_gpus


@dataclass(frozen=True, eq=False)
class Loaded:
    """An engine, and which version of its model it is."""

    engine: Engine
    #: Empty for a model that is served without versions.
    version: str = ""

    def __str__(self) -> str:
        """The log's line about it, which says where it runs and why."""
        manifest = self.engine.manifest
        version = f" version {self.version}" if self.version else ""
        return (
            f"Loaded {manifest.name!r}{version} ({manifest.family}, {manifest.precision}, "
            f"{len(manifest.concepts)} concepts, {len(manifest.classes)} classes) "
            f"{self.engine.placement}"
        )


def load(found: Found, settings: Settings, worker: int) -> Loaded:
    """Checks the bundle's checksums, replays its self-test, and answers once."""
    bundle = read_bundle(found.folder)
    if found.name:
        # Folders' names are distinct, and an operator can change them; manifests' are neither.
        bundle = Bundle(bundle.manifest.model_copy(update={"name": found.name}), bundle.files)
    gpus = count_gpus() if worker and settings.device != "cpu" else 1
    asked = {Tuning.TENSORRT: settings.tensorrt, Tuning.CUDA_GRAPHS: settings.cuda_graphs}
    gpu = GpuOptions(
        index=worker % (gpus or 1),
        memory_limit_mb=settings.gpu_memory_limit_mb,
        max_batch_size=settings.max_batch_size or 32,
        tunings=frozenset(tuning for tuning, is_on in asked.items() if is_on),
        tensorrt_cache=settings.tensorrt_cache,
    )
    engine = Engine(bundle, settings.device, settings.encoder_threads, gpu)
    _warm(engine)
    return Loaded(engine, found.version)


def _warm(engine: Engine) -> None:
    """The first run of a shape is slow, so no caller gets it."""
    blank = np.zeros(engine.graphs.input_shape, np.uint8 if engine.manifest.preprocessing else "f4")
    (encoded,) = engine.encode([Prepared(blank, "0" * 64)])
    engine.decide([engine.review(encoded)])
