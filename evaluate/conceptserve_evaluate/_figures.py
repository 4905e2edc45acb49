"""From encoded samples and their truth to an evaluation's figures. Reads no file."""

import math
from dataclasses import dataclass

from conceptserve_evaluate._answering import Answerer
from conceptserve_evaluate._curve import (
    CurvePoint,
    accuracy_curve,
    corrected_labels,
    curve_area,
    random_turns,
)
from conceptserve_evaluate._encoding import Encodings
from conceptserve_evaluate._metrics import concept_auc
from conceptserve_runtime._arrays import Floats, Indices
from conceptserve_runtime._schema import Schema


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How well a bundle does on one split. Every rate is in [0, 1]."""

    samples: int
    #: With nothing corrected.
    task_accuracy: float
    #: The mean ROC AUC of the concepts that are both present and absent; None if none is.
    concept_auc: float | None
    #: From no concept group corrected to all of them.
    curve: tuple[CurvePoint, ...]
    #: The area under `curve`.
    curve_auc: float


def measure(
    answer: Answerer,
    schema: Schema,
    encodings: Encodings,
    labels: Indices,
    concepts: Floats,
    *,
    seed: int,
) -> Evaluation:
    """The figures for an expert who is always right, and takes the groups in a random order."""
    turns = random_turns(len(labels), len(schema.groups), seed)
    curve = accuracy_curve(labels, corrected_labels(answer, schema, encodings, concepts, turns))
    auc = concept_auc(concepts, encodings["concept_probs"])
    return Evaluation(
        samples=len(labels),
        task_accuracy=curve[0].accuracy,
        concept_auc=None if math.isnan(auc) else auc,
        curve=curve,
        curve_auc=curve_area(curve),
    )
