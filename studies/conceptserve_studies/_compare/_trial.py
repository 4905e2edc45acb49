"""Measures one bundle for a report."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from conceptserve_evaluate._answers import Encoded
from conceptserve_evaluate._measures import (
    Expert,
    bottleneck_shift,
    bottlenecks,
    labels_along_curve,
    measure,
    measure_leakage,
)
from conceptserve_runtime._decision import Engine, Mode
from ._results import Measured, Trial

_MAP_POINTS = 150


def run_trial(engine: Engine, data: Mapping[str, Encoded], seed: int, *, with_map: bool) -> Trial:
    """`data` holds each condition's encodings, the clean one first."""
    clean = next(iter(data.values()))
    bayes = _curve(engine, clean, Mode.CORRECTIONS_ONLY, seed)
    conditions = {}
    for name, encoded in data.items():
        result = measure(engine, encoded, Mode.AS_TRAINED, Expert(), seed)
        same_truth = encoded.labels is clean.labels
        conditions[name] = Measured(
            samples=result.samples,
            as_trained=[point.accuracy for point in result.curve],
            guarded=_curve(engine, encoded, Mode.GUARDED, seed),
            bayes=bayes if same_truth else _curve(engine, encoded, Mode.CORRECTIONS_ONLY, seed),
            concept_auc=result.concept_auc,
            calibration_error=result.calibration_error,
            reliability=result.reliability,
            intervals=result.intervals,
            bottleneck_shift=bottleneck_shift(engine, clean, encoded, corrected=True),
        )
    impurity = measure_leakage(engine, clean, None, seed).oracle_impurity
    stages = {"uncorrected": False, "corrected": True} if with_map else {}
    maps = {stage: _map(engine, data, corrected) for stage, corrected in stages.items()}
    return Trial(seed, conditions, impurity, maps)


def _curve(engine: Engine, data: Encoded, mode: Mode, seed: int) -> list[float]:
    predicted = labels_along_curve(engine, data, mode, Expert(), seed)
    accuracies: list[float] = (predicted == data.labels).mean(axis=1).tolist()
    return accuracies


def _map(
    engine: Engine, data: Mapping[str, Encoded], corrected: bool
) -> dict[str, list[list[float]]]:
    """One t-SNE of some samples from every condition."""
    from sklearn.manifold import TSNE

    parts = {name: bottlenecks(engine, _some(part), corrected) for name, part in data.items()}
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


def _some(data: Encoded) -> Encoded:
    rows = np.random.default_rng(0).permutation(len(data.labels))[:_MAP_POINTS]
    encodings = {name: values[rows] for name, values in data.encodings.items()}
    return replace(
        data, encodings=encodings, labels=data.labels[rows], concepts=data.concepts[rows]
    )
