"""How much a bottleneck carries beyond its concepts, and how far a shift moves it."""

from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Encoded, Encodings, head_outputs
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import Engine

_HIDDEN = 32
_STEPS = 200
_BATCH = 64
_LEARNING_RATE = 0.02
_MOST_SAMPLES = 2500
_LEAST_SAMPLES = 20


@dataclass(frozen=True)
class Leakage:
    """How much bypasses the concepts. Lower is better for each figure."""

    #: The oracle impurity score of the concepts' representations, in [0, 1].
    oracle_impurity: float | None
    #: How far the shift moves the bottleneck, in units of its spread on clean data.
    bottleneck_shift: float | None = None
    #: The same with every concept corrected. What is left is beyond an expert's reach.
    bottleneck_shift_corrected: float | None = None


def measure_leakage(engine: Engine, clean: Encoded, shifted: Encoded | None, seed: int) -> Leakage:
    """Measures the clean data's impurity and, with `shifted`, how far the bottleneck moves."""
    encodings, truth = clean.encodings, clean.concepts
    by_concept = _representations(engine, encodings, np.full_like(truth, np.nan))[0]
    impurity = oracle_impurity(by_concept.reshape(*truth.shape, -1), truth, seed)
    if shifted is None:
        return Leakage(impurity)
    return Leakage(impurity, *(bottleneck_shift(engine, clean, shifted, c) for c in (False, True)))


def bottleneck_shift(engine: Engine, clean: Encoded, shifted: Encoded, corrected: bool) -> float:
    """The Frechet distance between the two as axis-aligned Gaussians, over the clean spread."""
    before, after = (bottlenecks(engine, data, corrected) for data in (clean, shifted))
    gaps = [after.mean(axis=0) - before.mean(axis=0), after.std(axis=0) - before.std(axis=0)]
    return float(np.linalg.norm(gaps) / max(float(np.linalg.norm(before.std(axis=0))), 1e-9))


def bottlenecks(engine: Engine, data: Encoded, corrected: bool) -> Floats:
    """[N, size]: all that the label is read from, with every concept corrected or with none."""
    stated = data.concepts if corrected else np.full_like(data.concepts, np.nan)
    parts = _representations(engine, data.encodings, stated)
    return np.concatenate([part.reshape(len(stated), -1) for part in parts], axis=1)


def _representations(engine: Engine, encodings: Encodings, stated: Floats) -> list[Floats]:
    extras = engine.manifest.extras
    names = ["bottleneck" if "bottleneck" in extras else "concepts"]
    names += ["side_channel"] if "side_channel" in extras else []
    return head_outputs(engine, encodings, stated, names)


def oracle_impurity(representations: Floats, truth: Floats, seed: int) -> float | None:
    """Scores representations [N, K, m] against true concepts [N, K]; None if too few tell.

    From Espinosa Zarlenga et al., "Towards Robust Metrics for Concept Representation Evaluation",
    AAAI 2023. Entry (i, j) of a purity matrix is the AUC of predicting concept j from concept i's
    representation. The score is 2 / K times the Frobenius norm of its difference from the true
    concepts' matrix: 0 when a representation says just what its label does, and at most 1.
    """
    random = np.random.default_rng([seed, 3])
    rows = random.permutation(len(truth))[:_MOST_SAMPLES]
    if len(rows) < _LEAST_SAMPLES:
        return None
    held_out, fit = np.split(rows, [len(rows) // 5])
    inputs = representations.transpose(1, 0, 2)  # [K, N, m]
    spread = inputs[:, fit].std(axis=1, keepdims=True) + 1e-6
    inputs = (inputs - inputs[:, fit].mean(axis=1, keepdims=True)) / spread
    scores = _probe_scores(inputs[:, fit], truth[fit], inputs[:, held_out], random)
    oracle = _oracle_scores(truth, fit, held_out)
    gap = _aucs(scores, truth[held_out]) - _aucs(oracle, truth[held_out])
    if np.isnan(gap).all():
        return None
    return min(1.0, float(2 * np.sqrt(np.nanmean(gap**2))))


def _oracle_scores(truth: Floats, fit: np.ndarray, held_out: np.ndarray) -> Floats:
    """Predicts each concept from each true one, at best by that concept or its opposite."""
    known = ~np.isnan(truth[fit])
    means = np.nansum(truth[fit], axis=0) / np.maximum(known.sum(axis=0), 1)
    centred = np.nan_to_num(truth - means)
    direction = np.sign(centred[fit].T @ centred[fit])  # [K, K]
    scores: Floats = centred[held_out].T[:, :, None] * direction[:, None, :]
    return scores


def _probe_scores(
    inputs: Floats, truth: Floats, held_out: Floats, random: np.random.Generator
) -> Floats:
    """Trains K small MLPs side by side, with Adam. scikit-learn, one by one, is far slower."""
    concepts, samples, size = inputs.shape
    shapes = [(size, _HIDDEN), (1, _HIDDEN), (_HIDDEN, concepts), (1, concepts)]
    scales = [size**-0.5, 0.5, 0, 0]
    weights = [
        scale * random.standard_normal((concepts, *shape), np.float32)
        for shape, scale in zip(shapes, scales, strict=True)
    ]
    moments = [np.zeros((2, *weight.shape), np.float32) for weight in weights]
    known, targets = ~np.isnan(truth), np.nan_to_num(truth)
    for step in range(1, _STEPS + 1):
        rows = random.integers(0, samples, _BATCH)
        x = inputs[:, rows]
        hidden = np.maximum(x @ weights[0] + weights[1], 0)
        probs = 0.5 + 0.5 * np.tanh(0.5 * (hidden @ weights[2] + weights[3]))
        error = (probs - targets[rows]) * known[rows]
        back = error @ weights[2].mT * (hidden > 0)
        gradients = [x.mT @ back, back.sum(1)[:, None], hidden.mT @ error, error.sum(1)[:, None]]
        rate = _LEARNING_RATE * (1 - step / _STEPS) * (1 - 0.99**step) ** 0.5 / (1 - 0.9**step)
        for weight, (mean, square), gradient in zip(weights, moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            weight -= rate * mean / (np.sqrt(square) + 1e-8)
    scores: Floats = np.maximum(held_out @ weights[0] + weights[1], 0) @ weights[2] + weights[3]
    return scores


def _aucs(scores: Floats, truth: Floats) -> np.ndarray:
    """Returns the AUCs [K, K] of scores [K, N, K]; NaN where the predicted concept is constant."""
    from scipy.stats import rankdata

    aucs = np.full((len(scores), truth.shape[1]), np.nan)
    for target, column in enumerate(truth.T):
        known = ~np.isnan(column)
        present = column[known] > 0.5
        positives, negatives = present.sum(), (~present).sum()
        if positives and negatives:
            ranks = rankdata(scores[:, known, target], axis=1)[:, present].sum(axis=1)
            aucs[:, target] = (ranks - positives * (positives + 1) / 2) / (positives * negatives)
    return aucs
