"""Fits a bundle to a site's cases, choosing every setting by cross-validation among them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.special import expit, logit

from conceptserve_evaluate._answers import Encoded, Encodings, answerer, completed
from conceptserve_export._graphs import run_top
from conceptserve_runtime._common import Floats, Indices
from conceptserve_runtime._decision import SHIFT_SCORES, SHIFTED_ABOVE, Engine, Mode
from conceptserve_runtime._onnx import Session
from ._encoder import CONCEPT_LOGITS
from ._layers import FeatureMatch, Home

FOLDS = 5
# Each is a strength and a sharpness. The first changes nothing.
_SETTINGS = [(0.0, 1.0), *product((0.25, 0.5, 1.0), (2.0, 4.0, 8.0, 16.0))]
_LEAST_FLAGGED = 0.05


@dataclass(frozen=True)
class Cases:
    """A site's confirmed cases, after the backbone."""

    #: [V, N, width]: each case as it is, and then in any other views.
    features: Floats
    labels: Indices
    concepts: Floats
    #: Cases of one subject have one number, and are never both fitted on and tested on.
    subjects: Indices

    def take(self, rows: Indices) -> "Cases":
        """Returns the cases at these positions."""
        features = self.features[:, rows]
        return Cases(features, self.labels[rows], self.concepts[rows], self.subjects[rows])

    def folds(self) -> Iterator[tuple[Indices, Indices]]:
        """Yields the rows to fit on and the rows to test on, for each fold."""
        subjects = np.unique(self.subjects, return_inverse=True)[1]
        folds = np.random.default_rng(0).permutation(subjects.max() + 1)[subjects] % FOLDS
        for fold in np.unique(folds):
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)


@dataclass(frozen=True)
class Fit:
    """What is added to an encoder: the layer, and offsets by output."""

    layer: FeatureMatch
    offsets: dict[str, Floats]


@dataclass(frozen=True)
class Top:
    """A bundle from its backbone's features on."""

    engine: Engine
    session: Session

    def encode(self, h: Floats, layer: FeatureMatch | None = None) -> dict[str, Floats]:
        """Returns the encoder's outputs, and with a layer its `gate` too."""
        if layer is None:
            return run_top(self.session, torch.tensor(h))
        moved, gate = layer(torch.tensor(h))
        return {**run_top(self.session, moved), "gate": gate.numpy()}

    def probabilities(self, encodings: Encodings) -> Floats:
        """Returns the class probabilities with nothing corrected."""
        nothing = np.zeros_like(encodings["concept_probs"])
        return answerer(self.engine, Mode.AS_TRAINED)(encodings, nothing, nothing)

    def with_truth(self, encodings: Encodings, cases: Cases) -> Encoded:
        """Makes the encoder's outputs ready to be measured."""
        return Encoded(completed(self.engine, encodings), cases.labels, cases.concepts)


def fit(top: Top, home: Home, cases: Cases) -> Fit:
    """Takes the setting with the best Brier score on cases that it was not fitted on."""
    parts: dict[tuple[float, float], list[Encodings]] = defaultdict(list)
    folds = list(cases.folds())
    for fitted, tested in folds:
        layer = FeatureMatch(home, cases.features[:, fitted], cases.labels[fitted])
        for layer.strength, layer.sharpness in _SETTINGS:
            encodings = top.encode(cases.features[0, tested], layer)
            # The context is large, and nothing more is needed of it.
            encodings["class_probs"] = top.probabilities(encodings)
            del encodings["context"], encodings["embedding"]
            parts[layer.strength, layer.sharpness].append(encodings)

    truth = cases.take(np.concatenate([tested for _, tested in folds]))
    held_out = {setting: joined(each) for setting, each in parts.items()}
    best = min(held_out, key=lambda each: brier_errors(held_out[each]["class_probs"], truth).sum())
    layer = FeatureMatch(home, cases.features, cases.labels)
    layer.strength, layer.sharpness = best
    offsets = _offsets(held_out[best], truth)
    if top.engine.manifest.family in ("logic", "causal"):  # A concept there depends on others.
        offsets.pop(CONCEPT_LOGITS, None)
    return Fit(layer, offsets)


def brier_errors(class_probs: Floats, truth: Cases) -> Floats:
    """Returns each case's squared distance from its label."""
    errors: Floats = np.square(class_probs - np.eye(class_probs.shape[1])[truth.labels]).sum(axis=1)
    return errors


def joined(parts: Sequence[Encodings]) -> dict[str, Floats]:
    """Puts the folds' rows one after another."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _offsets(held_out: Encodings, truth: Cases) -> dict[str, Floats]:
    """Calibrates the concepts, and lowers the shift scores until few of the site's are flagged."""
    # As many stay flagged as are answered wrongly: a model that still fails must still say so.
    flagged = max(_LEAST_FLAGGED, np.mean(held_out["class_probs"].argmax(axis=1) != truth.labels))
    gate, offsets = held_out["gate"], {}
    for name in filter(held_out.__contains__, SHIFT_SCORES):
        needed = (held_out[name] - SHIFTED_ABOVE) / gate.clip(min=0.5)
        offsets[name] = -np.quantile(needed, [1 - flagged]).clip(min=0)

    is_known, bias = ~np.isnan(truth.concepts), np.zeros(truth.concepts.shape[1])
    logits = logit(held_out["concept_probs"].clip(1e-6, 1 - 1e-6))
    for _ in range(200 if is_known.any() else 0):
        # To the most probable bias under a standard normal prior, in steps that cannot diverge.
        errors = np.where(is_known, truth.concepts - expit(logits + gate * bias), 0)
        bias += ((gate * errors).sum(axis=0) - bias) / (is_known.sum(axis=0) / 4 + 1)
    return {**offsets, CONCEPT_LOGITS: bias} if is_known.any() else offsets
