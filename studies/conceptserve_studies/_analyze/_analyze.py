"""Audits a bundle: which concepts it depends on, and whether they are enough for its task."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from conceptserve_evaluate._answers import EvalSet, head_outputs
from conceptserve_evaluate._pages import render, thumbnail
from conceptserve_export._graphs import run_top
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats, PreconditionError, replace_file
from conceptserve_studies._compare import CachedEncoder, SplitBundle, fastest_session
from ._ace import Found, Model, regions_of_class
from ._conclusion import conclusion
from ._methods import (
    Completeness,
    Scores,
    TrueClassLogits,
    car,
    concept_shap,
    correction_effects,
    tcav,
)
from ._pairs import paired_effects, paired_sets
from ._results import Analysis, Finding, PairedEffect
from ._structure import structure_of

_ROWS_SHOWN = 40
_SIGNIFICANCE = 0.05
# With enough samples any speck is significant, so an effect must also have a size that matters.
_LEAST_LOGITS = 0.5
_LEAST_SHARE = 0.1
_LEAST_PROBABILITY = 0.05
_LEAST_COMPLETENESS = 0.01
_GRADIENT_SAMPLES = 200
_LEAST_LABELLED = 10
_ACE_CLASSES = 5


def _bar_chart(values: dict[str, float], title: str) -> Figure:
    names = sorted(values, key=values.__getitem__)[-_ROWS_SHOWN:]
    figure = Figure(figsize=(9, 0.9 + 0.22 * len(names)), layout="constrained")
    axes = figure.add_subplot(title=title)
    axes.barh(np.arange(len(names)), [values[name] for name in names], tick_label=names)
    axes.margins(y=0.01)
    return figure


def analyze(
    bundle: Path,
    data: Path,
    report: Path,
    split: str,
    limit: int,
    encoding: str | None = None,
    ace_pictures: int = 10,
    ace_classes: Sequence[str] = (),
    pairs: str | None = None,
    clusters: int | None = None,
) -> Analysis:
    """Audits a bundle on `split`, learning from the training split, and writes the report.

    ACE cuts `ace_pictures` of each of `ace_classes`, which are by default the commonest few. Rows
    that share a value in the column `pairs`, and differ in one concept, give CaCE. `clusters` is
    how many motifs, or states of a machine, to look for.
    """
    encoder = CachedEncoder(data, limit, encoding)
    model = encoder.load(bundle)
    engine, schema = model.engine, model.engine.manifest
    engine.task.require_one_class("`analyze`", "`evaluate --report` describes such a model.")
    if schema.measured:
        raise PreconditionError(
            "`analyze` compares samples with and without a concept, so it does not work with "
            "--measured. `evaluate --report` describes such a model.",
            reason="TASK_UNSUPPORTED",
        )
    chosen = [engine.task.position(name, "ace_class") for name in ace_classes]
    examples, condition = encoder.eval_set(model, "train"), encoder.eval_set(model, split)
    whole = partial(EvalSet.clean, condition.read, data, split, None)
    paired = [] if pairs is None else _cace(encoder, model, whole(), pairs, limit)
    encoded, classes = encoder.encode(model, condition), len(schema.classes)
    train_h, h = (encoder.features(model, each).numpy() for each in (examples, condition))

    splits = (examples, train_h), (condition, h)
    structure = structure_of(model, splits, partial(_logits, model), clusters)

    train_concepts = examples.samples.concepts
    own = _true_class_logits(model, h, condition)
    if schema.feature_names and _last_feature_is_unread(own.gradients):
        train_h, h = train_h[:, :-1], h[:, :-1]
    directions = tcav(train_h, train_concepts, own, classes)
    regions, accuracy = car(train_h, train_concepts, h, encoded.concepts, encoded.labels, classes)
    effects, sizes = correction_effects(engine, encoded)
    causes = Scores(sizes[:, None] + 0 * effects, np.zeros_like(effects), effects)

    moving = _findings(causes, _LEAST_PROBABILITY, schema)

    has_labels = not np.isnan(encoded.concepts).all()
    found = concept_shap(engine, encoded) if engine.has_guard and has_labels else None
    shares = dict(zip(schema.group_index, found.shares.tolist(), strict=True)) if found else {}
    needed, unsure = sort_groups(found, schema, encoded.concepts, moving) if found else ([], [])

    regions_found = _ace(model, examples, own, chosen, ace_pictures)

    analysis = Analysis(
        model=schema.name,
        samples=len(h),
        completeness=found.of_all if found else None,
        completeness_of_none=found.of_none if found else None,
        concept_shap=shares,
        needed_groups=needed,
        unsure_groups=unsure,
        tcav=_findings(directions, _LEAST_LOGITS, schema),
        car=_findings(regions, _LEAST_SHARE, schema),
        car_accuracy=dict(zip(schema.concepts, map(_or_none, accuracy.tolist()), strict=True)),
        cace_size=dict(zip(schema.concepts, sizes.tolist(), strict=True)),
        cace=moving,
        paired_cace=paired,
        ace=[each.region for each in regions_found],
        motifs=structure.motifs,
        neurons=structure.neurons,
        state_machine=structure.machine,
    )
    replace_file(report.with_suffix(".json"), json.dumps(asdict(analysis)).encode())
    page = render(
        Path(__file__).with_name("analysis.html"),
        analysis=analysis,
        conclusion=conclusion(analysis),
        regions=regions_found,
        structure=structure,
        thumbnail=thumbnail,
        bar_chart=_bar_chart,
        most=_ROWS_SHOWN,
    )
    replace_file(report, page.encode())
    return analysis


def sort_groups(
    found: Completeness, schema: Schema, truth: Floats, moving: list[Finding]
) -> tuple[list[str], list[str]]:
    """Returns the groups that are clearly needed, and the others that cannot be ruled out."""
    needed = found.shares > np.maximum(3 * found.errors, _LEAST_COMPLETENESS)
    possible = found.shares + 2 * found.errors > _LEAST_COMPLETENESS
    # Without labels a group's share is exactly zero, which is no evidence.
    possible |= (~np.isnan(truth) @ (schema.membership().T > 0)).sum(axis=0) < _LEAST_LABELLED
    for finding in moving:
        possible[schema.group_of[schema.concept_index[finding.concept]]] = True
    names = list(schema.group_index)
    return list(compress(names, needed)), list(compress(names, possible & ~needed))


def _cace(
    encoder: CachedEncoder, model: SplitBundle, whole: EvalSet, column: str, limit: int
) -> list[PairedEffect]:
    sets = paired_sets(whole.samples, column, limit)
    twins = replace(whole, samples=whole.samples.take(np.concatenate(sets)))
    logits = _logits(model, encoder.features(model, twins).numpy())
    return paired_effects(twins.samples, model.engine.task.link(logits), list(map(len, sets)))


def _ace(
    model: SplitBundle, examples: EvalSet, own: TrueClassLogits, classes: list[int], pictures: int
) -> list[Found]:
    data, kind = examples.samples, model.engine.input
    if data.input != "image" or data.feature_names or not pictures:
        return []
    session = fastest_session(model.backbone)
    steps = Model(lambda batch: session.run(None, {kind.name: batch})[0], partial(_logits, model))
    commonest = np.argsort(-np.bincount(data.labels), kind="stable")[:_ACE_CLASSES].tolist()
    found = []
    for label in dict.fromkeys(classes or sorted(commonest)):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(data.labels == label))
        if len(rows):
            pixels = data.take(rows[:pictures]).load_inputs(kind).astype(np.uint8)
            found += regions_of_class(steps, pixels, label, data.schema.classes[label], own)
    return found


def _logits(model: SplitBundle, features: Floats) -> Floats:
    encodings = run_top(model.top, torch.from_numpy(features))
    nothing = np.full_like(encodings["concept_probs"], np.nan)
    return head_outputs(model.engine, encodings, nothing, ["logits"])[0]


def _true_class_logits(model: SplitBundle, h: Floats, condition: EvalSet) -> TrueClassLogits:
    rows = np.random.default_rng(0).permutation(len(h))[:_GRADIENT_SAMPLES]
    return TrueClassLogits(partial(_logits, model), h[rows], condition.samples.labels[rows])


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
