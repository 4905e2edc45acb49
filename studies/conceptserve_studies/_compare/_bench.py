"""Encodes data for many bundles, running each distinct backbone once."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from conceptserve_evaluate._answers import Condition, Encoded, Reader, completed
from conceptserve_export._graphs import run_backbone, run_top, split_encoder
from conceptserve_runtime._bundle import ENCODER_FILE, read_bundle
from conceptserve_runtime._common import DeviceError, usable_cpus
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._onnx import GpuOptions, Session, cpu_session, cuda_session
from conceptserve_train._data import cached, folder_samples


@dataclass(frozen=True)
class Loaded:
    """A bundle, with its encoder also in two halves."""

    engine: Engine
    backbone: bytes = field(repr=False)
    top: Session


class Bench:
    """Bundles with the same frozen backbone share its features, through the disk cache.

    bench = Bench(data_folder, limit=1000)
    model = bench.load(bundle_folder)
    encoded = bench.encode(model, bench.condition(model, "test", "blur"))
    """

    def __init__(self, data: Path, limit: int | None = None, encoding: str | None = None) -> None:
        self._data, self._limit, self._encoding = data, limit, encoding

    def load(self, folder: Path) -> Loaded:
        """Opens a bundle that `export` wrote."""
        bundle = read_bundle(folder)
        backbone, top = split_encoder(bundle.files[ENCODER_FILE])
        return Loaded(Engine(bundle, "cpu"), backbone, cpu_session(top, 1))

    def condition(self, model: Loaded, split: str, shift: str | None = None) -> Condition:
        """A split of the data, in the model's names, shifted or not."""
        read = Reader.of(model.engine.manifest, self._encoding)
        clean = Condition.clean(read, self._data, split, self._limit)
        return clean.shifted(shift, split, self._limit) if shift else clean

    def encode(self, model: Loaded, condition: Condition) -> Encoded:
        """What the bundle's encoder gives for the condition's inputs."""
        encodings = run_top(model.top, self.features(model, condition))
        samples = condition.samples
        return Encoded(completed(model.engine, encodings), samples.labels, samples.concepts)

    def features(self, model: Loaded, condition: Condition) -> Tensor:
        """What its backbone gives for them."""
        samples, preprocessing = condition.samples, model.engine.manifest.preprocessing

        def run() -> Tensor:
            session = _fastest_session(model.backbone)
            return run_backbone(session, condition.batches(preprocessing), condition.batch_count)

        inputs = folder_samples(samples, preprocessing).inputs_key
        key = (inputs, str(condition.shift), preprocessing, hashlib.sha256(model.backbone).digest())
        return cached(repr(key), run)


def _fastest_session(graph: bytes) -> Session:
    try:
        return cuda_session(graph, usable_cpus(), GpuOptions(tf32=False))
    except DeviceError:
        return cpu_session(graph, usable_cpus())
