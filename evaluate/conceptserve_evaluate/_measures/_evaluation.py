"""An evaluation's figures, and measuring them on encoded samples."""

import math
from dataclasses import dataclass, field

import numpy as np

from conceptserve_evaluate._answers import Encoded, answerer, decide
from conceptserve_runtime._common import Indices
from conceptserve_runtime._decision import Engine, Mode
from . import _metrics
from ._curve import CurvePoint, Expert, PolicySimulator, corrected_labels, curve_area
from ._decisions import (
    DecisionFigures,
    GroupFigures,
    PrecisionRecall,
    decision_figures,
    group_figures,
    precision_recall,
)
from ._leakage import Leakage
from ._metrics import ClassFigures, Interval, ReliabilityBin


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well a bundle does on one split. Every rate is in [0, 1].

    Attributes:
        samples: How many were measured.
        task_accuracy: With nothing corrected.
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
        curve: The accuracy from no concept group corrected to all of them.
        curve_auc: The area under `curve`.
        intervals: 95% intervals of `task_accuracy`, `task_auc`, `concept_auc`, `curve_auc`,
            `all_corrected`, `referred` and `accepted_error`.
        calibration_error: The label's expected calibration error, with nothing corrected.
        reliability: The bins behind it, each with `confidence`, `accuracy` and `samples`.
        classes: Each class's `name`, `samples`, `sensitivity` and `specificity`.
        confusion: Rows are the true class and columns the predicted one, ordered as `classes`.
        concepts: Each concept's ROC AUC.
        flagged: The share of the inputs that the guard flags as shifted; None without a guard.
        mode: The mode that answered.
        expert: The simulated expert.
        policy: The order of the questions.
        shift: The shift, if there was one.
        leakage: If asked for: `oracle_impurity`, `bottleneck_shift`, `bottleneck_shift_corrected`.
    """

    samples: int
    task_accuracy: float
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
    curve: tuple[CurvePoint, ...]
    curve_auc: float
    intervals: dict[str, Interval]
    calibration_error: float
    reliability: tuple[ReliabilityBin, ...]
    classes: tuple[ClassFigures, ...]
    confusion: list[list[int]]
    concepts: dict[str, float | None]
    flagged: float | None
    mode: str
    expert: str
    policy: str = "random"
    shift: str | None = None
    leakage: Leakage | None = None


def labels_along_curve(
    engine: Engine, data: Encoded, mode: Mode, expert: Expert, seed: int, policy: str = "random"
) -> Indices:
    """[groups + 1, N]: the answer after each step, with the groups in the policy's order."""
    schema = engine.manifest
    stated = expert.statements(schema, data.concepts, data.encodings["concept_probs"], seed)
    turns = PolicySimulator(engine, policy).turns(data, stated, mode, seed)
    return corrected_labels(answerer(engine, mode), schema, data.encodings, stated, turns)


def measure(
    engine: Engine, data: Encoded, mode: Mode, expert: Expert, seed: int, policy: str = "random"
) -> Evaluation:
    """Computes every figure of an evaluation but the leakage and the subgroups."""
    schema, encodings, labels = engine.manifest, data.encodings, data.labels
    concepts, probs = data.concepts, encodings["concept_probs"]
    predicted = labels_along_curve(engine, data, mode, expert, seed, policy)
    right, groups = (predicted == labels).astype(np.float64), len(schema.groups)
    curve = tuple(CurvePoint(step / groups, float(row.mean())) for step, row in enumerate(right))
    per_sample = {
        "task_accuracy": right[0],
        "all_corrected": right[-1],
        "curve_auc": np.trapezoid(right, dx=1 / groups, axis=0),
    }
    decided, corrected = decide(engine, data, mode), None
    if not np.isnan(concepts).all():
        stated = expert.statements(schema, concepts, probs, seed)
        corrected = decision_figures(decide(engine, data, mode, stated))
    overall = group_figures(decided, seed)
    bins = _metrics.reliability(decided.probs.max(axis=1), predicted[0] == labels)
    confusion = _metrics.confusion_matrix(labels, predicted[0], len(schema.classes))
    aucs = [None if math.isnan(a) else a for a in _metrics.concept_aucs(concepts, probs)]
    defined = [auc for auc in aucs if auc is not None]
    return Evaluation(
        samples=len(labels),
        task_accuracy=curve[0].accuracy,
        task_auc=overall.task_auc,
        precision_recall=precision_recall(decided),
        decisions=overall.decisions,
        decisions_corrected=corrected,
        referred=overall.referred,
        refer_reasons={name: float(flags.mean()) for name, flags in decided.reasons.items()},
        accepted_error=overall.accepted_error,
        thresholds={
            each.label: {"sensitivity": each.sensitivity, "threshold": each.threshold}
            for each in schema.thresholds
        },
        max_error=schema.referral.max_error if schema.referral else None,
        watched_classes=_watched_classes(engine, data),
        concept_auc=sum(defined) / len(defined) if defined else None,
        curve=curve,
        curve_auc=curve_area(curve),
        intervals=overall.intervals | _metrics.intervals(per_sample, concepts, probs, seed),
        calibration_error=_metrics.calibration_error(bins),
        reliability=bins,
        classes=_metrics.class_figures(schema.classes, confusion),
        confusion=confusion.tolist(),
        concepts=dict(zip(schema.concepts, aucs, strict=True)),
        flagged=float(decided.reasons["shifted"].mean()) if "shift_score" in encodings else None,
        mode=mode.value,
        expert=str(expert),
        policy=policy.lower(),
    )


def _watched_classes(engine: Engine, data: Encoded) -> tuple[str, ...]:
    classes, thresholds = engine.manifest.classes, engine.manifest.thresholds
    if thresholds or len(classes) > 2:
        return tuple(each.label for each in thresholds) or classes
    # The rarer in training, where the bundle knows it: a test set may have more ill than well.
    if engine.has_guard:
        return (classes[int(engine.prior(data.encodings).argmin())],)
    return (classes[int(np.bincount(data.labels, minlength=2).argmin())],)
