"""Audits a bundle: which concepts it depends on, and whether they are enough for its task."""

import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from conceptserve_evaluate._answers import Condition, head_outputs
from conceptserve_export._graphs import run_top
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, replace_file
from conceptserve_studies._compare import Bench, Loaded
from ._activation_vectors import OwnLogits, Scores, car, tcav
from ._concept_effects import causal_effects, concept_shap
from ._findings import Analysis, Finding, render

_SIGNIFICANCE = 0.05
# With enough samples any speck is significant, so an effect must also have a size that matters.
_LEAST_LOGITS = 0.5
_LEAST_SHARE = 0.1
_LEAST_PROBABILITY = 0.05
_GRADIENT_SAMPLES = 200


def analyze(
    bundle: Path, data: Path, report: Path, split: str, limit: int, encoding: str | None = None
) -> Analysis:
    """Learns the concepts' vectors and regions on the training split, and measures on `split`."""
    bench = Bench(data, limit, encoding)
    model = bench.load(bundle)
    engine, schema = model.engine, model.engine.manifest
    examples, condition = bench.condition(model, "train"), bench.condition(model, split)
    encoded, classes = bench.encode(model, condition), len(schema.classes)
    train_h, h = (bench.features(model, each).numpy() for each in (examples, condition))

    train_concepts = examples.samples.concepts
    own = _own_logits(model, h, condition)
    if schema.feature_names and _last_feature_is_unread(own.gradients):
        train_h, h = train_h[:, :-1], h[:, :-1]
    directions = tcav(train_h, train_concepts, own, classes)
    regions, accuracy = car(train_h, train_concepts, h, encoded.concepts, encoded.labels, classes)
    effects, sizes = causal_effects(engine, encoded)
    causes = Scores(sizes[:, None] + 0 * effects, np.zeros_like(effects), effects)

    completeness, shares, needed = math.nan, {}, []
    if engine.has_guard:
        completeness, values, errors = concept_shap(engine, encoded)
    if not math.isnan(completeness):
        shares = dict(zip(schema.group_index, values.tolist(), strict=True))
        needed = [
            name
            for name, error in zip(shares, errors, strict=True)
            if shares[name] > max(3 * error, 0.01)
        ]

    analysis = Analysis(
        model=schema.name,
        samples=len(h),
        completeness=_or_none(completeness),
        concept_shap=shares,
        needed_groups=needed,
        tcav=_findings(directions, _LEAST_LOGITS, schema),
        car=_findings(regions, _LEAST_SHARE, schema),
        car_accuracy=dict(zip(schema.concepts, map(_or_none, accuracy.tolist()), strict=True)),
        cace_size=dict(zip(schema.concepts, sizes.tolist(), strict=True)),
        cace=_findings(causes, _LEAST_PROBABILITY, schema),
    )
    replace_file(report.with_suffix(".json"), json.dumps(asdict(analysis)).encode())
    replace_file(report, render(analysis).encode())
    return analysis


def _own_logits(model: Loaded, h: Floats, condition: Condition) -> OwnLogits:
    def logits(features: Floats) -> Floats:
        encodings = run_top(model.top, torch.from_numpy(features))
        nothing = np.full_like(encodings["concept_probs"], np.nan)
        return head_outputs(model.engine, encodings, nothing, ["logits"])[0]

    rows = np.random.default_rng(0).permutation(len(h))[:_GRADIENT_SAMPLES]
    return OwnLogits(logits, h[rows], condition.samples.labels[rows])


def _last_feature_is_unread(gradients: np.ndarray) -> bool:
    """A table's backbone may end with a feature that only the shift score reads."""
    return bool(np.abs(gradients[:, -1]).max() < 1e-3 * np.abs(gradients).max())


def _findings(scores: Scores, least_effect: float, schema: Schema) -> list[Finding]:
    """The strongest first. Significance is Bonferroni's, over every concept and class."""
    significant = scores.p_value < _SIGNIFICANCE / scores.p_value.size
    found = [
        Finding(
            schema.concepts[k],
            schema.classes[c],
            float(scores.score[k, c]),
            float(scores.effect[k, c]),
        )
        for k, c in np.argwhere(significant & (np.abs(scores.effect) >= least_effect))
    ]
    return sorted(found, key=lambda finding: -abs(finding.effect))


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value
