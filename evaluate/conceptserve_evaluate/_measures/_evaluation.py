"""An evaluation's figures, and measuring them on encoded samples."""

import math
from dataclasses import dataclass, field

import numpy as np

from conceptserve_evaluate._answers import Decided, Encoded, answerer, decide
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import INTERVAL_COVERAGE, Engine, Labels, Mode
from . import _metrics
from ._curve import CurvePoint, Expert, PolicySimulator, corrected_labels, curve_area
from ._decisions import (
    DecisionFigures,
    GroupFigures,
    PrecisionRecall,
    decision_figures,
    group_figures,
    headline_figures,
    precision_recall,
)
from ._leakage import Leakage
from ._metrics import ClassFigures, Interval, ReliabilityBin
from ._tasks import MeasuredFigures, measured_figures


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well a bundle does on one split. Every rate is in [0, 1].

    Attributes:
        samples: How many were measured.
        task: What the label is: "class", "grade", "multi-label" or "number".
        metric: What `task_accuracy` and `curve` hold: "accuracy"; for multi-label, the share of
            the samples that are an "exact match" in every class; for a number, "R²".
        task_accuracy: With nothing corrected.
        kappa: For a grade: Cohen's kappa with quadratic weights.
        f1: For multi-label: the mean F1 of the classes that occur or are given.
        r2: For a number: the share of the labels' variance that it explains. It can be negative.
        coverage: For a number: the share of the labels that lie within their 90% intervals.
        mean_absolute_error: For a number, in its unit.
        interval_width: For a number: the mean, in its unit.
        corrected: `task_accuracy`, `task_auc` and the six above, with every concept corrected.
        task_auc: The label's ROC AUC; of several classes, their mean. None if only one occurs.
        precision_recall: By class: `average_precision`, and the `precision` at each `recall`.
        decisions: By class: the `sensitivity`, `specificity` and `precision` of `decision` with
            their `intervals`, and the counts `samples`, `missed`, `missed_not_referred` and
            `false_alarms`.
        decisions_corrected: The same with every concept corrected; None without concept labels.
        referred: The share of the samples that are referred to a person.
        refer_reasons: The share that has each reason.
        accepted_error: The share of wrong decisions among the rest; None if there is no rest.
        thresholds: By class: the bundle's `threshold`, and the `sensitivity` that it aims at.
        max_error: The `accepted_error` that the bundle aims to stay below, if it has one.
        watched_classes: The classes whose misses a report counts: those with a threshold, or the
            rarer of two, or else all.
        subgroups: By column and value: `samples`, `small`, `task_accuracy`, `task_auc`,
            `decisions`, `referred`, `accepted_error` and `intervals`.
        concept_auc: The mean ROC AUC of the concepts that vary; None if none does.
        concept_auc_within_classes: The same, comparing only samples of one class. Near 0.5, the
            concepts merely repeat the class. None if no concept varies within a class.
        curve: The accuracy from no concept group corrected to all of them.
        curve_auc: The area under `curve`.
        intervals: 95% intervals of `task_accuracy`, `task_auc`, `concept_auc`, `curve_auc`,
            `all_corrected`, `referred`, `accepted_error` and the task's own figures.
        calibration_error: The label's expected calibration error, with nothing corrected.
        reliability: The bins behind it, each with `confidence`, `accuracy` and `samples`.
        classes: Each class's `name`, `samples`, `sensitivity` and `specificity`.
        confusion: Rows are the true class and columns the predicted one, ordered as `classes`.
            Empty unless the label is one class.
        concepts: Each concept's ROC AUC; None for a measured one.
        concepts_within_classes: The same within classes; None where it hardly varies there.
        unchecked_concepts: Those that the bundle was exported with too few labels to check.
        control: For concepts from phrases or discovery: the validation `accuracy`, and the
            `random_accuracy` of the same model on `random` "words" or "directions".
        measured: By measured concept: `samples`, `r2`, `mean_absolute_error` and `unit`.
        flagged: The share of the inputs that the guard flags as shifted; None without a guard.
        mode: The mode that answered.
        expert: The simulated expert.
        policy: The order of the questions.
        shift: The shift, if there was one.
        leakage: If asked for: `oracle_impurity`, `bottleneck_shift`, `bottleneck_shift_corrected`.
    """

    samples: int
    task: str = "class"
    metric: str = "accuracy"
    task_accuracy: float
    kappa: float | None = None
    f1: float | None = None
    r2: float | None = None
    coverage: float | None = None
    mean_absolute_error: float | None = None
    interval_width: float | None = None
    corrected: dict[str, float] = field(default_factory=dict)
    task_auc: float | None = None
    precision_recall: dict[str, PrecisionRecall] = field(default_factory=dict)
    decisions: dict[str, DecisionFigures] = field(default_factory=dict)
    decisions_corrected: dict[str, DecisionFigures] | None = None
    referred: float = 0.0
    refer_reasons: dict[str, float] = field(default_factory=dict)
    accepted_error: float | None = None
    thresholds: dict[str, dict[str, float]] = field(default_factory=dict)
    max_error: float | None = None
    watched_classes: tuple[str, ...] = ()
    subgroups: dict[str, dict[str, GroupFigures]] = field(default_factory=dict)
    concept_auc: float | None
    concept_auc_within_classes: float | None = None
    curve: tuple[CurvePoint, ...]
    curve_auc: float
    intervals: dict[str, Interval]
    calibration_error: float
    reliability: tuple[ReliabilityBin, ...]
    classes: tuple[ClassFigures, ...]
    confusion: list[list[int]]
    concepts: dict[str, float | None]
    concepts_within_classes: dict[str, float | None] = field(default_factory=dict)
    unchecked_concepts: tuple[str, ...] = ()
    control: dict[str, str | float] | None = None
    measured: dict[str, MeasuredFigures] = field(default_factory=dict)
    flagged: float | None
    mode: str
    expert: str
    policy: str = "random"
    shift: str | None = None
    leakage: Leakage | None = None


def labels_along_curve(
    engine: Engine, data: Encoded, mode: Mode, expert: Expert, seed: int, policy: str = "random"
) -> Labels:
    """[groups + 1, N, ...]: the answer after each step, with the groups in the policy's order."""
    schema = engine.manifest
    stated = expert.statements(schema, data.concepts, data.encodings["concept_probs"], seed)
    turns = PolicySimulator(engine, policy).turns(data, stated, mode, seed)
    return corrected_labels(answerer(engine, mode), schema, data.encodings, stated, turns)


def measure(
    engine: Engine,
    data: Encoded,
    mode: Mode,
    expert: Expert,
    seed: int,
    policy: str = "random",
    amounts: Floats | None = None,
) -> Evaluation:
    """Computes every figure of an evaluation but the leakage and the subgroups.

    `amounts` are the true concepts as the table has them, since a level stops at the range's end.
    """
    schema, encodings, labels = engine.manifest, data.encodings, data.labels
    concepts, probs = data.concepts, encodings["concept_probs"]
    predicted = labels_along_curve(engine, data, mode, expert, seed, policy)
    right = np.array([engine.task.marks(labels, step) for step in predicted])
    groups = len(schema.groups)
    curve = tuple(CurvePoint(step / groups, float(row.mean())) for step, row in enumerate(right))
    per_sample = {
        "task_accuracy": right[0],
        "all_corrected": right[-1],
        "curve_auc": np.trapezoid(right, dx=1 / groups, axis=0),
    }
    decided, corrected = decide(engine, data, mode), None
    if not np.isnan(concepts).all():
        stated = expert.statements(schema, concepts, probs, seed)
        corrected = decide(engine, data, mode, stated)
    overall = group_figures(decided, seed)
    bins, (classes, confusion) = _reliability(decided, overall), _by_class(decided, overall)
    amounts = schema.amounts(concepts) if amounts is None else amounts
    concepts = _metrics.yes_or_no(schema, concepts)
    mean_auc, aucs = _by_concept(schema, _metrics.concept_aucs(concepts, probs))
    strata = engine.task.strata(labels)
    mean_within, within = _by_concept(schema, _metrics.aucs_within_classes(concepts, probs, strata))
    intervals = overall.intervals | _metrics.intervals(per_sample, concepts, probs, seed)
    intervals["task_accuracy"] = intervals.get("r2", intervals["task_accuracy"])
    return Evaluation(
        samples=len(labels),
        task=engine.task.name,
        metric=engine.task.metric,
        task_accuracy=curve[0].accuracy,
        kappa=overall.kappa,
        f1=overall.f1,
        r2=overall.r2,
        coverage=overall.coverage,
        mean_absolute_error=overall.mean_absolute_error,
        interval_width=overall.interval_width,
        corrected=headline_figures(corrected) if corrected else {},
        task_auc=overall.task_auc,
        precision_recall=precision_recall(decided),
        decisions=overall.decisions,
        decisions_corrected=decision_figures(corrected) if corrected else None,
        referred=overall.referred,
        refer_reasons={name: float(flags.mean()) for name, flags in decided.reasons.items()},
        accepted_error=overall.accepted_error,
        thresholds={
            each.label: each.model_dump(include={"sensitivity", "threshold"}, exclude_none=True)
            for each in schema.thresholds
        },
        max_error=schema.referral.max_error if schema.referral else None,
        watched_classes=_watched_classes(engine, data),
        concept_auc=mean_auc,
        concept_auc_within_classes=mean_within,
        curve=curve,
        curve_auc=curve_area(curve),
        intervals=intervals,
        calibration_error=_metrics.calibration_error(bins),
        reliability=bins,
        classes=classes,
        confusion=confusion,
        concepts=aucs,
        concepts_within_classes=within,
        unchecked_concepts=schema.unchecked_concepts,
        control=schema.control.model_dump() if schema.control else None,
        measured=measured_figures(schema, amounts, probs),
        flagged=float(decided.reasons["shifted"].mean()) if "shift_score" in encodings else None,
        mode=mode.value,
        expert=str(expert),
        policy=policy.lower(),
    )


def _by_concept(schema: Schema, aucs: list[float]) -> tuple[float | None, dict[str, float | None]]:
    """The mean of the AUCs that are defined, and each by its concept's name."""
    named = {n: None if math.isnan(a) else a for n, a in zip(schema.concepts, aucs, strict=True)}
    defined = [auc for auc in named.values() if auc is not None]
    return sum(defined) / len(defined) if defined else None, named


def _reliability(decided: Decided, overall: GroupFigures) -> tuple[ReliabilityBin, ...]:
    if overall.coverage is not None:  # A number makes one claim, which is its interval.
        return (ReliabilityBin(INTERVAL_COVERAGE, overall.coverage, overall.samples),)
    return _metrics.reliability(*decided.confidences())


def _by_class(
    decided: Decided, overall: GroupFigures
) -> tuple[tuple[ClassFigures, ...], list[list[int]]]:
    """Each class's figures for the label, and the confusion matrix if the label is one class."""
    if not decided.task.has_one_class:
        figures = overall.decisions.items()
        return tuple(
            ClassFigures(n, f.samples, f.sensitivity, f.specificity) for n, f in figures
        ), []
    predicted = decided.task.labels(decided.probs)
    confusion = _metrics.confusion_matrix(decided.labels, predicted, len(decided.classes))
    return _metrics.class_figures(tuple(decided.classes), confusion), confusion.tolist()


def _watched_classes(engine: Engine, data: Encoded) -> tuple[str, ...]:
    classes, thresholds = engine.manifest.classes, engine.manifest.thresholds
    if not engine.task.is_discrete:
        return ()
    if thresholds or len(classes) > 2:
        return tuple(each.label for each in thresholds if each.sensitivity) or classes
    # The rarer in training, where the bundle knows it: a test set may have more ill than well.
    if engine.has_guard:
        return (classes[int(engine.prior(data.encodings).argmin())],)
    return (classes[int(np.bincount(data.labels, minlength=2).argmin())],)
