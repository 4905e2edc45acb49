"""What a review gets on request: what to ask next, why, and what would change the label."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from conceptserve_runtime._common import InvalidInputError, PreconditionError
from conceptserve_runtime._decision import (
    Answers,
    CorrectionValue,
    Encoded,
    Engine,
    Outcome,
    Review,
)
from ._counterfactuals import sets_that_give
from ._explanations import Explanation, explain
from ._policies import Policy, Ranker, Strategy
from ._proposals import proposed_sets
from ._what_if import WhatIf

DEFAULT_COUNTERFACTUAL_SIZE = 16
MAX_COUNTERFACTUAL_SIZE = 64


@dataclass(frozen=True, slots=True)
class AdviceRequest:
    """The advice that a caller wants beside an answer."""

    #: Whether to rank the open groups; by which policy, and at which costs.
    suggest: bool = False
    policy: str | None = None
    costs: Mapping[str, float] | None = None
    cost_weight: float | None = None
    #: The classes to explain. Empty stands for the label, and None for no explanation.
    explain: Iterable[str] | None = None


@dataclass(slots=True)
class Advice:
    """The advice that was asked for."""

    policy: Policy | None = None
    #: The groups that are still open, the best question first, and their scores.
    groups: Sequence[str] = ()
    scores: Sequence[float] = ()
    explanation: Explanation | None = None


@dataclass(frozen=True, slots=True)
class FoundCounterfactual:
    """Concepts to set, besides the caller's own corrections, and the answer with them."""

    corrections: dict[str, bool | float]
    outcome: Outcome
    #: The model's own proposal, of which they are a part. Empty if the search found them.
    proposal: dict[str, bool | float] = field(default_factory=dict)


class Adviser:
    """Gives a model's advice, for one review at a time. Safe to call from several threads."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._schema = schema = engine.manifest
        self._what_if = WhatIf(engine)
        self._group_names = [group.name for group in schema.groups]
        self._ranker = Ranker(self._what_if)

    def prepare(self, asked: AdviceRequest) -> Callable[[Review, Outcome], Advice]:
        """Checks a request at once, and returns the function that does the work."""
        strategy = None
        if asked.suggest:
            strategy = self._ranker.strategy(asked.policy, asked.costs, asked.cost_weight)
        classes = None if asked.explain is None else self._classes_to_explain(asked.explain)

        def advise(review: Review, outcome: Outcome) -> Advice:
            advice = self._rank(review, outcome, strategy) if strategy else Advice()
            if classes is not None:
                explained = classes or self._engine.task.explained(outcome)
                advice.explanation = explain(self._engine, review, explained)
            return advice

        return advise

    def counterfactual(
        self,
        encoded: Encoded,
        given: Sequence[tuple[str, CorrectionValue]],
        mode: str | None,
        target: str,
        max_size: int | None,
    ) -> FoundCounterfactual | None:
        """Finds few corrections, beside those `given`, that make `target` the label."""
        engine, questions = self._engine, self._what_if.questions
        lead, review = engine.task.goal(target), engine.review(encoded, given, mode)
        most = DEFAULT_COUNTERFACTUAL_SIZE if max_size is None else max_size
        if not 1 <= most <= MAX_COUNTERFACTUAL_SIZE:
            raise InvalidInputError(
                f"`max_size` must be from 1 to {MAX_COUNTERFACTUAL_SIZE}, not {most}.",
                reason="INVALID_MAX_SIZE",
                field="max_size",
            )

        def verified(chosen: Iterable[int]) -> FoundCounterfactual | None:
            added = dict(map(questions.correction, chosen))
            (outcome,) = engine.decide([engine.review(encoded, [*given, *added.items()], mode)])
            is_reached = lead(outcome.class_probs[None])[0] > 0
            return FoundCounterfactual(added, outcome) if is_reached else None

        def pruned(chosen: Sequence[int]) -> FoundCounterfactual | None:
            for dropped in chosen:
                if verified(rest := [h for h in chosen if h != dropped]):
                    return pruned(rest)
            return verified(chosen)

        if already := verified(()):
            return already
        goal = lead, self._what_if, engine.batch([review]), review.mode, most
        if "counterfactuals" in engine.extras and engine.task.has_one_class:
            for whole, needed in proposed_sets(*goal, engine.task.position(target, "target")):
                if found := pruned(needed):
                    return replace(found, proposal=dict(map(questions.correction, whole)))
        return next(filter(None, map(pruned, sets_that_give(*goal))), None)

    def _rank(self, review: Review, outcome: Outcome, strategy: Strategy) -> Advice:
        seed = int(review.encoded.prediction_id, 16)  # One random order for a whole review.
        batch, probs = self._engine.batch([review]), outcome.class_probs[None]
        levels = self._schema.levels(outcome.concept_probs[None])
        now = Answers(probs, levels, np.ones(1, np.float32), probs)
        (scores,) = self._ranker.scores(strategy, batch, review.mode, now, seed)
        order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
        groups = [self._group_names[index] for index in order.tolist()]
        return Advice(strategy.policy, groups, scores[order].tolist())

    def _classes_to_explain(self, names: Iterable[str]) -> list[int]:
        if not self._what_if.additive:
            raise PreconditionError(
                f"The logits of {self._schema.name!r} ({self._schema.family}) are not a sum over "
                "its concepts, so it has no contributions. Counterfactual works for any model.",
                reason="CONTRIBUTIONS_UNAVAILABLE",
                field="advice.explain",
            )
        explainable = self._engine.task.explainable
        return [explainable(name, "advice.explain.classes") for name in dict.fromkeys(names)]
