"""Evaluates a bundle on a data folder."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from conceptserve_evaluate._answers import Encoded, EvalSet, answerer, encode, reader_for
from conceptserve_runtime._common import Indices, InvalidInputError
from conceptserve_runtime._decision import SHIFTED_ABOVE, Engine, Mode
from conceptserve_runtime._onnx import Device
from . import _metrics
from ._curve import CurvePoint, Expert, PolicySimulator, corrected_labels, curve_area
from ._leakage import Leakage, measure_leakage
from ._metrics import ClassFigures, Interval, ReliabilityBin


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well a bundle does on one split. Every rate is in [0, 1].

    Attributes:
        samples: How many were measured.
        task_accuracy: With nothing corrected.
        concept_auc: The mean ROC AUC of the concepts that vary; None if none does.
        curve: The accuracy from no concept group corrected to all of them.
        curve_auc: The area under `curve`.
        intervals: 95% intervals of `task_accuracy`, `concept_auc`, `curve_auc`, `all_corrected`.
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
    """Computes every figure of an evaluation but the leakage."""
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
    nothing = np.zeros_like(concepts)
    confidence = answerer(engine, mode)(encodings, nothing, nothing).max(axis=1)
    bins = _metrics.reliability(confidence, predicted[0] == labels)
    confusion = _metrics.confusion_matrix(labels, predicted[0], len(schema.classes))
    aucs = [None if math.isnan(a) else a for a in _metrics.concept_aucs(concepts, probs)]
    defined = [auc for auc in aucs if auc is not None]
    scores = encodings.get("shift_score")
    return Evaluation(
        samples=len(labels),
        task_accuracy=curve[0].accuracy,
        concept_auc=sum(defined) / len(defined) if defined else None,
        curve=curve,
        curve_auc=curve_area(curve),
        intervals=_metrics.intervals(per_sample, concepts, probs, seed),
        calibration_error=_metrics.calibration_error(bins),
        reliability=bins,
        classes=_metrics.class_figures(schema.classes, confusion),
        confusion=confusion.tolist(),
        concepts=dict(zip(schema.concepts, aucs, strict=True)),
        flagged=None if scores is None else float(np.mean(scores > SHIFTED_ABOVE)),
        mode=mode.value,
        expert=str(expert),
        policy=policy.lower(),
    )


def evaluate(
    bundle: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    split: str = "test",
    shift: str | os.PathLike[str] | None = None,
    mode: str | None = None,
    expert: str = "right",
    policy: str = "random",
    leakage: bool = False,
    limit: int | None = None,
    seed: int = 0,
    device: Device = "auto",
    encoding: str | None = None,
) -> Evaluation:
    """Measures a bundle's accuracy, its concepts, and how much corrections help.

    Example:
        ```python
        result = evaluate("models/cells", "data/cells", shift="blur")
        print(result.task_accuracy, result.curve[-1].accuracy)
        ```

    Args:
        bundle: The exported model's folder.
        data: A data folder.
        split: "train", "val", "test" or "all".
        shift: `salt-pepper`, `blur`, `downsample` or `affine`, each with an optional
            `:STRENGTH`; or a second data folder.
        mode: "guarded", "as-trained" or "corrections-only". By default what a server would use.
        expert: The simulated expert: `right`, `noisy:RATE` or `fixes-mistakes`.
        policy: Orders each sample's groups: `random`, `ucp`, `cctp`, `ectp`, `coop`, `learned`,
            or the `oracle`, which knows the label.
        leakage: Whether to measure impurity and the bottleneck's shift too.
        limit: Measures only this many samples, drawn at random.
        seed: Sets the random order of the corrections.
        device: Where the encoder runs: "auto", "cpu" or "cuda".
        encoding: That of the tables.

    Returns:
        The figures.

    Raises:
        ConceptError: If the bundle, the data or an argument cannot be used.
    """
    if seed < 0:
        raise InvalidInputError(f"The seed must be 0 or more, not {seed}.", field="seed")
    simulated, engine = Expert.parse(expert), Engine(Path(bundle), device)
    manifest, chosen_mode = engine.manifest, engine.mode(mode)
    PolicySimulator(engine, policy)  # Refuses a wrong name before the encoding.
    clean = EvalSet.clean(reader_for(manifest, encoding), Path(data), split, limit)
    measured = clean.shifted(shift, split, limit) if shift else clean

    encoded = encode(engine, measured)
    result = measure(engine, encoded, chosen_mode, simulated, seed, policy)
    result = replace(result, shift=measured.name if shift else None)
    if leakage:
        before, after = (encode(engine, clean), encoded) if shift else (encoded, None)
        result = replace(result, leakage=measure_leakage(engine, before, after, seed))
    return result
