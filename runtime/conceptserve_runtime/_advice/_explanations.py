"""Why the head gave its answer: an exact split of a class's score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import CorrectedBatch, Engine, Review


@dataclass(frozen=True, kw_only=True)
class ClassExplanation:
    """The parts of one class's logit, less the mean logit: `baseline + bypass + contributions`."""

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
    """The class's probability with nothing corrected, in the same mode."""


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
    schema, mode = engine.manifest, review.mode
    now, before = (_centred_parts(engine, each) for each in (corrected, uncorrected))
    first_answer = engine.answer(uncorrected, mode).class_probs[0]
    explained = {}
    for index in classes:
        contributions, bypass = now["contributions"][:, index], float(now["bypass"][index])
        moved = (contributions - before["contributions"][:, index]).tolist()
        explained[schema.classes[index]] = ClassExplanation(
            contributions=dict(zip(schema.concepts, contributions.tolist(), strict=True)),
            changes={c: by for c, by in zip(schema.concepts, moved, strict=True) if by},
            bypass=bypass,
            bypass_share=abs(bypass) / (abs(bypass) + float(np.abs(contributions).sum()) or 1),
            baseline=float(now["logits"][index] - contributions.sum()) - bypass,
            uncorrected_probability=float(first_answer[index]),
        )
    return Explanation(
        classes=explained,
        head_label=schema.classes[now["logits"].argmax()],
        uncorrected_label=schema.classes[first_answer.argmax()],
    )


def _centred_parts(engine: Engine, batch: CorrectedBatch) -> dict[str, Floats]:
    # What raises every logit alike changes no probability, so it must not read as support.
    parts = engine.run_head(batch, ["logits", "contributions", "bypass"], explain=True)
    return {name: part[0] - part[0].mean(axis=-1, keepdims=True) for name, part in parts.items()}
