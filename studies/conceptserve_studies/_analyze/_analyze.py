"""Audits a bundle: which concepts it depends on, and whether they are enough for its task."""

import json
import math
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from conceptserve_evaluate._answers import EvalSet, head_outputs
from conceptserve_export._graphs import run_top
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, replace_file
from conceptserve_studies._compare import CachedEncoder, SplitBundle
from conceptserve_studies._pages import render
from ._methods import Scores, TrueClassLogits, car, causal_effects, concept_shap, tcav

_ROWS_SHOWN = 40
_SIGNIFICANCE = 0.05
# With enough samples any speck is significant, so an effect must also have a size that matters.
_LEAST_LOGITS = 0.5
_LEAST_SHARE = 0.1
_LEAST_PROBABILITY = 0.05
_GRADIENT_SAMPLES = 200


@dataclass(frozen=True)
class Finding:
    """A dependence between a concept and a class that is both significant and large enough."""

    concept: str
    label: str
    score: float
    effect: float


@dataclass(frozen=True)
class Analysis:
    """What an audit found. The JSON file is this class, field for field."""

    model: str
    samples: int
    #: None for a bundle with no guard, or a model that is no better than a guess.
    completeness: float | None
    #: Each group's share of the completeness, and the groups whose share is clearly above zero.
    concept_shap: dict[str, float]
    needed_groups: list[str]
    tcav: list[Finding]
    car: list[Finding]
    car_accuracy: dict[str, float | None]
    #: Each concept's mean effect on the class probabilities, from 0 to 1, and the notable ones.
    cace_size: dict[str, float]
    cace: list[Finding]
    format_version: int = 1


def completeness_text(analysis: Analysis) -> str:
    """Says in plain words whether the concepts are enough."""
    if analysis.completeness is None:
        return "Completeness is undefined: the bundle has no guard, or does no better than a guess."
    verdict = "enough" if analysis.completeness >= 0.95 else "not enough"
    return (
        f"Completeness {analysis.completeness:.2f}: the true concepts alone are {verdict} to match "
        f"the model. Groups that matter: {', '.join(analysis.needed_groups) or 'none'}."
    )


def _bar_chart(values: dict[str, float], title: str) -> Figure:
    names = sorted(values, key=values.__getitem__)[-_ROWS_SHOWN:]
    figure = Figure(figsize=(9, 0.9 + 0.22 * len(names)), layout="constrained")
    axes = figure.add_subplot(title=title)
    axes.barh(np.arange(len(names)), [values[name] for name in names], tick_label=names)
    axes.margins(y=0.01)
    return figure


def analyze(
    bundle: Path, data: Path, report: Path, split: str, limit: int, encoding: str | None = None
) -> Analysis:
    """Audits a bundle on `split`, learning from the training split, and writes the report."""
    encoder = CachedEncoder(data, limit, encoding)
    model = encoder.load(bundle)
    engine, schema = model.engine, model.engine.manifest
    examples, condition = encoder.eval_set(model, "train"), encoder.eval_set(model, split)
    encoded, classes = encoder.encode(model, condition), len(schema.classes)
    train_h, h = (encoder.features(model, each).numpy() for each in (examples, condition))

    train_concepts = examples.samples.concepts
    own = _true_class_logits(model, h, condition)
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
        needed = list(compress(shares, values > np.maximum(3 * errors, 0.01)))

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
    page = render(
        "analysis.html",
        analysis=analysis,
        completeness=completeness_text(analysis),
        bar_chart=_bar_chart,
        most=_ROWS_SHOWN,
    )
    replace_file(report, page.encode())
    return analysis


def _true_class_logits(model: SplitBundle, h: Floats, condition: EvalSet) -> TrueClassLogits:
    def logits(features: Floats) -> Floats:
        encodings = run_top(model.top, torch.from_numpy(features))
        nothing = np.full_like(encodings["concept_probs"], np.nan)
        return head_outputs(model.engine, encodings, nothing, ["logits"])[0]

    rows = np.random.default_rng(0).permutation(len(h))[:_GRADIENT_SAMPLES]
    return TrueClassLogits(logits, h[rows], condition.samples.labels[rows])


def _last_feature_is_unread(gradients: np.ndarray) -> bool:
    """Whether a table's backbone ends with a feature that only the shift score reads."""
    return bool(np.abs(gradients[:, -1]).max() < 1e-3 * np.abs(gradients).max())


def _findings(scores: Scores, least_effect: float, schema: Schema) -> list[Finding]:
    """Lists the effects that matter, strongest first, with Bonferroni's correction."""
    significant = scores.p_value < _SIGNIFICANCE / scores.p_value.size
    found = []
    for k, c in np.argwhere(significant & (np.abs(scores.effect) >= least_effect)):
        score, effect = float(scores.score[k, c]), float(scores.effect[k, c])
        found.append(Finding(schema.concepts[k], schema.classes[c], score, effect))
    return sorted(found, key=lambda finding: -abs(finding.effect))


def _or_none(value: float) -> float | None:
    return None if math.isnan(value) else value
