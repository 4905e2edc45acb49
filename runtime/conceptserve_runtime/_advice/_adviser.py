"""What a review gets on request: what to ask next, why, and what would change the label."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conceptserve_runtime._common import (
    InvalidInputError,
    PreconditionError,
    quoted,
    same_name,
    suggestion,
)
from conceptserve_runtime._decision import (
    CorrectionValue,
    Decisions,
    Encoded,
    Engine,
    Outcome,
    Review,
)
from ._counterfactuals import sets_that_give
from ._explanations import Explanation, explain
from ._policies import Ranker, Strategy
from ._what_if import WhatIf

DEFAULT_COUNTERFACTUAL_SIZE = 16
MAX_COUNTERFACTUAL_SIZE = 64


class Suggestion(NamedTuple):
    """A group to ask about. Scores compare only within one answer."""

    group: str
    score: float


@dataclass(frozen=True, slots=True)
class Found:
    """Concepts to set, besides the caller's own corrections, and the answer with them."""

    corrections: dict[str, bool]
    outcome: Outcome


class Adviser:
    """Works on one review at a time. Safe to call from several threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._schema = schema = engine.manifest
        self._what_if = WhatIf(engine.decider, schema)
        self._class_index = {name: index for index, name in enumerate(schema.classes)}
        self._group_names = [group.name for group in schema.groups]
        self.ranker = Ranker(self._what_if, schema)

    def ranking(
        self, review: Review, outcome: Outcome, strategy: Strategy
    ) -> tuple[list[str], list[float]]:
        """The groups that are still open, the best question first, and their scores."""
        seed = int(review.encoded.prediction_id, 16)  # One random order for a whole review.
        situation, probs = self._engine.situation([review]), outcome.class_probs[None]
        now = Decisions(probs, outcome.concept_probs[None], np.ones(1, np.float32), probs)
        (scores,) = self.ranker.scores(strategy, situation, review.mode, now, seed)
        order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        return [self._group_names[index] for index in order.tolist()], scores[order].tolist()

    def suggest(self, review: Review, outcome: Outcome, strategy: Strategy) -> list[Suggestion]:
        """`ranking`, as pairs."""
        return list(map(Suggestion, *self.ranking(review, outcome, strategy)))

    def classes_to_explain(self, names: Iterable[str]) -> list[int]:
        """Checks a request for an explanation."""
        if not self._what_if.additive:
            raise PreconditionError(
                f"The logits of {self._schema.name!r} ({self._schema.family}) are not a sum over "
                "its concepts, so it has no contributions. Counterfactual works for any model.",
                reason="CONTRIBUTIONS_UNAVAILABLE",
                field="advice.explain",
            )
        return [self._class(name, "advice.explain.classes") for name in dict.fromkeys(names)]

    def explain(self, review: Review, outcome: Outcome, classes: Sequence[int]) -> Explanation:
        """Explains those classes or, with none, the label."""
        engine = self._engine
        corrected = engine.situation([review])
        uncorrected = engine.situation([engine.review(review.encoded)])
        classes = classes or [outcome.label_index]
        return explain(engine.decider, self._schema, corrected, uncorrected, review.mode, classes)

    def counterfactual(
        self,
        encoded: Encoded,
        given: Sequence[tuple[str, CorrectionValue]],
        mode: str | None,
        target: str,
        max_size: int | None,
    ) -> Found | None:
        """Keeps what was `given`. A result has been through the stages of Intervene."""
        engine, questions = self._engine, self._what_if.questions
        wanted, review = self._class(target, "target"), engine.review(encoded, given, mode)
        most = DEFAULT_COUNTERFACTUAL_SIZE if max_size is None else max_size
        if not 1 <= most <= MAX_COUNTERFACTUAL_SIZE:
            raise InvalidInputError(
                f"`max_size` must be from 1 to {MAX_COUNTERFACTUAL_SIZE}, not {most}.",
                reason="INVALID_MAX_SIZE",
                field="max_size",
            )

        def verified(chosen: Iterable[int]) -> Found | None:
            concepts = self._schema.concepts
            added = {concepts[questions.column[h]]: bool(questions.value[h]) for h in chosen}
            (outcome,) = engine.decide([engine.review(encoded, [*given, *added.items()], mode)])
            return Found(added, outcome) if outcome.label_index == wanted else None

        def pruned(chosen: Sequence[int]) -> Found | None:
            for dropped in chosen:
                if verified(rest := [h for h in chosen if h != dropped]):
                    return pruned(rest)
            return verified(chosen)

        searched = sets_that_give(
            wanted, self._what_if, engine.situation([review]), review.mode, most
        )
        return verified(()) or next(filter(None, map(pruned, searched)), None)

    def _class(self, name: str, field: str) -> int:
        if (index := self._class_index.get(same_name(name, self._class_index) or name)) is None:
            hint = suggestion(str(name), self._class_index, "GetModel lists its classes.")
            raise InvalidInputError(
                f"This model has no class {quoted(name)}. {hint}",
                reason="UNKNOWN_CLASS",
                field=field,
                metadata={"class": str(name)[:200]},
            )
        return index
