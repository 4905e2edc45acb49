"""Encodes data for many bundles, running each distinct backbone once, and measures them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from conceptserve_evaluate import _measures
from conceptserve_evaluate._answers import Encoded, EvalSet, completed, reader_for
from conceptserve_evaluate._measures import Expert
from conceptserve_export._graphs import run_backbone, run_top, split_encoder
from conceptserve_export._precision import milliseconds_of
from conceptserve_runtime._bundle import ENCODER_FILE, read_bundle
from conceptserve_runtime._common import DeviceError, usable_cpus
from conceptserve_runtime._decision import Engine, Mode
from conceptserve_runtime._inputs import Prepared
from conceptserve_runtime._onnx import GpuOptions, Session, cpu_session, cuda_session
from conceptserve_train._data import cached, folder_samples
from ._results import Cost, SeedResult, SetResult

_MAP_POINTS = 150


@dataclass(frozen=True)
class SplitBundle:
    """A bundle, with its encoder also in two halves."""

    engine: Engine
    backbone: bytes = field(repr=False)
    top: Session


class CachedEncoder:
    """Encodes a data folder for bundles. Those with the same backbone share cached features."""

    def __init__(self, data: Path, limit: int | None = None, encoding: str | None = None) -> None:
        self._data, self._limit, self._encoding = data, limit, encoding

    def load(self, folder: Path) -> SplitBundle:
        """Opens a bundle that `export` wrote."""
        bundle = read_bundle(folder)
        backbone, top = split_encoder(bundle.files[ENCODER_FILE])
        return SplitBundle(Engine(bundle, "cpu"), backbone, cpu_session(top, 1))

    def eval_set(self, model: SplitBundle, split: str, shift: str | None = None) -> EvalSet:
        """Reads a split of the data in the model's names, shifted or not."""
        read = reader_for(model.engine.manifest, self._encoding)
        clean = EvalSet.clean(read, self._data, split, self._limit)
        return clean.shifted(shift, split, self._limit) if shift else clean

    def encode(self, model: SplitBundle, condition: EvalSet) -> Encoded:
        """Returns the outputs of the bundle's encoder for a set."""
        encodings = run_top(model.top, self.features(model, condition))
        samples = condition.samples
        levels = model.engine.manifest.levels(samples.concepts)
        return Encoded(completed(model.engine, encodings), samples.labels, levels)

    def features(self, model: SplitBundle, condition: EvalSet) -> Tensor:
        """Returns the outputs of its backbone alone."""
        kind = model.engine.input

        def run() -> Tensor:
            session = fastest_session(model.backbone)
            return run_backbone(session, condition.batches(kind), condition.batch_count, kind)

        samples = folder_samples(condition.samples, kind)
        rows = None if samples.rows is None else samples.rows.numpy().tobytes()
        key = (
            samples.inputs_key,
            rows,
            str(condition.shift),
            hashlib.sha256(model.backbone).digest(),
        )
        return cached(repr(key), run)


def fastest_session(graph: bytes) -> Session:
    """Loads a graph on the GPU if there is one."""
    try:
        return cuda_session(graph, usable_cpus(), GpuOptions(tf32=False))
    except DeviceError:
        return cpu_session(graph, usable_cpus())


def measure_seed(
    engine: Engine, data: Mapping[str, Encoded], seed: int, *, with_map: bool
) -> SeedResult:
    """Measures one bundle on each set's encodings in `data`, of which the first is clean."""
    clean = next(iter(data.values()))
    bayes = _curve(engine, clean, Mode.CORRECTIONS_ONLY, seed)
    conditions = {}
    for name, encoded in data.items():
        result = _measures.measure(engine, encoded, Mode.AS_TRAINED, Expert(), seed)
        same_truth = encoded.labels is clean.labels
        conditions[name] = SetResult(
            samples=result.samples,
            as_trained=[point.accuracy for point in result.curve],
            guarded=_curve(engine, encoded, Mode.GUARDED, seed),
            bayes=bayes if same_truth else _curve(engine, encoded, Mode.CORRECTIONS_ONLY, seed),
            concept_auc=result.concept_auc,
            calibration_error=result.calibration_error,
            reliability=result.reliability,
            intervals=result.intervals,
            bottleneck_shift=_measures.bottleneck_shift(engine, clean, encoded, corrected=True),
        )
    impurity = _measures.measure_leakage(engine, clean, None, seed).oracle_impurity
    stages = {"uncorrected": False, "corrected": True} if with_map else {}
    maps = {stage: _tsne_map(engine, data, corrected) for stage, corrected in stages.items()}
    return SeedResult(seed, conditions, impurity, maps)


def measure_costs(bundles: Sequence[Path]) -> list[Cost]:
    """Times a first answer and a correction of each bundle, side by side on one core."""
    engines = [Engine(bundle, "cpu", 1) for bundle in bundles]
    work: dict[tuple[Engine, str], Callable[[], object]] = {}
    for engine in engines:
        prepared = Prepared(engine.input.synthetic(1)[0], digest="")
        (encoded,), manifest = engine.encode([prepared]), engine.manifest
        measure = manifest.measured.get(concept := manifest.concepts[0])
        said = {concept: float(measure.amount(0.5)) if measure else 1.0}
        work[engine, "predict"] = partial(_first_answer, engine, prepared)
        work[engine, "intervene"] = partial(engine.decide, [engine.review(encoded, said)])
    ms = milliseconds_of(work)
    return [Cost(e.manifest.precision, ms[e, "predict"], ms[e, "intervene"]) for e in engines]


def _first_answer(engine: Engine, prepared: Prepared) -> None:
    engine.decide([engine.review(engine.encode([prepared])[0])])


def _curve(engine: Engine, data: Encoded, mode: Mode, seed: int) -> list[float]:
    predicted = _measures.labels_along_curve(engine, data, mode, Expert(), seed)
    accuracies: list[float] = (predicted == data.labels).mean(axis=1).tolist()
    return accuracies


def _tsne_map(
    engine: Engine, data: Mapping[str, Encoded], corrected: bool
) -> dict[str, list[list[float]]]:
    """One t-SNE of some samples from every condition."""
    from sklearn.manifold import TSNE

    parts = {}
    for name, encoded in data.items():
        rows = np.random.default_rng(0).permutation(len(encoded.labels))[:_MAP_POINTS]
        parts[name] = _measures.bottlenecks(engine, encoded.take(rows), corrected)
    joined = np.concatenate(list(parts.values()))
    if len(joined) < 4:
        return {}
    # A CBM's corrected bottlenecks coincide, and t-SNE needs distances that are not all zero.
    joined = joined + 1e-4 * np.random.default_rng(0).standard_normal(joined.shape)
    method = TSNE(perplexity=min(30, len(joined) / 4), max_iter=400, init="random", random_state=0)
    points = np.split(method.fit_transform(joined), np.cumsum([len(p) for p in parts.values()]))
    return {
        name: xy.astype(float).round(2).tolist() for name, xy in zip(parts, points, strict=False)
    }
