"""Why the head gave its answer: an exact split of a class's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import CorrectedBatch, Engine, Review


@dataclass(frozen=True, kw_only=True)
class ClassExplanation:
    """The parts of one class's logit, less the mean logit: `baseline + bypass + contributions`.

    For multi-label they add up to the logit itself. For a number they are in the label's unit, and
    add up to the head's value.
    """

    contributions: dict[str, float]
    """What each concept's value adds, against an undecided 0.5."""
    changes: dict[str, float]
    """How far the corrections moved each contribution; only those that moved."""
    bypass: float
    """What the input adds without going through any concept's value."""
    bypass_share: float
    """The size of `bypass`, over that plus the sizes of the contributions."""
    baseline: float
    """What is left, which is the same for every input."""
    uncorrected_probability: float
    """The class's probability with nothing corrected, in the same mode. 0 for a number."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why the head gave its answer.

    Attributes:
        classes: The explanation of each class that was asked for.
        head_label: The head's own label, which is not the answer's if that is `overruled`.
        uncorrected_label: The label with nothing corrected.
    """

    classes: dict[str, ClassExplanation]
    head_label: str
    uncorrected_label: str


def explain(engine: Engine, review: Review, classes: Sequence[int]) -> Explanation:
    """Explains those classes for one input. The head runs with its corrections, and without."""
    corrected, uncorrected = engine.batch([review]), engine.batch([engine.review(review.encoded)])
    task, concepts = engine.task, engine.manifest.concepts
    now, before = (_parts(engine, each) for each in (corrected, uncorrected))
    first_answer = engine.answer(uncorrected, review.mode).class_probs
    baseline = now["logits"] - now["contributions"].sum(axis=0) - now["bypass"]
    explained = {}
    for name, total, weights in task.subjects(now["logits"], baseline, classes):
        contributions, bypass = now["contributions"] @ weights, float(now["bypass"] @ weights)
        moved = ((now["contributions"] - before["contributions"]) @ weights).tolist()
        position = task.parse_label(name)
        explained[name] = ClassExplanation(
            contributions=dict(zip(concepts, contributions.tolist(), strict=True)),
            changes={c: by for c, by in zip(concepts, moved, strict=True) if by},
            bypass=bypass,
            bypass_share=abs(bypass) / (abs(bypass) + float(np.abs(contributions).sum()) or 1),
            baseline=total - float(contributions.sum()) - bypass,
            uncorrected_probability=0.0 if position is None else float(first_answer[0, position]),
        )
    return Explanation(
        classes=explained,
        head_label=task.text_of(task.labels(task.link(now["logits"][None]))[0]),
        uncorrected_label=task.text_of(task.labels(first_answer)[0]),
    )


def _parts(engine: Engine, batch: CorrectedBatch) -> dict[str, Floats]:
    parts = engine.run_head(batch, ["logits", "contributions", "bypass"], explain=True)
    return {name: part[0] for name, part in parts.items()}
