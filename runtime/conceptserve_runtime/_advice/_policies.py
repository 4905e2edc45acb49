"""Which group to ask about next. The server and the evaluation both rank through this.

UCP, CCTP and ECTP are from Shin et al., "A Closer Look at the Intervention Procedure of Concept
Bottleneck Models"; CooP is from Chauhan et al., "Interactive Concept Bottleneck Models". One
question reveals a whole group, so a group's score is the sum of its concepts'.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from conceptserve_runtime._common import (
    Flags,
    Floats,
    InvalidInputError,
    PreconditionError,
    quoted,
    same_name,
    suggestion,
)
from conceptserve_runtime._decision import Answers, CorrectedBatch, Mode
from ._what_if import WhatIf


class Policy(StrEnum):
    """What makes a group worth asking about."""

    RANDOM = "random"
    #: The model is unsure of it.
    UCP = "ucp"
    #: It weighs heavily on the logits.
    CCTP = "cctp"
    #: Its answer is expected to change the class probabilities.
    ECTP = "ectp"
    #: Uncertainty, plus the expected change of the label's probability, less a cost.
    COOP = "coop"
    #: The model's own policy ranks it high.
    LEARNED = "learned"


# Both were chosen on validation data, by benchmarks/questions_needed.py.
RECOMMENDED = Policy.ECTP
COOP_UNCERTAINTY_WEIGHT = 0.6

_TINY = 1e-12


@dataclass(frozen=True, slots=True)
class Strategy:
    """A policy with its parameters."""

    policy: Policy
    #: CooP's: what each group's score loses, and the share of the rest that is uncertainty.
    penalties: Floats | float = 0.0
    uncertainty_weight: float = COOP_UNCERTAINTY_WEIGHT


class Ranker:
    """Scores the groups of many samples at once."""

    def __init__(self, what_if: WhatIf) -> None:
        self._what_if = what_if
        self._questions = what_if.questions
        self._schema = what_if.engine.manifest

    def strategy(
        self,
        name: str | None,
        costs: Mapping[str, float] | None = None,
        cost_weight: float | None = None,
    ) -> Strategy:
        """Checks a choice of policy. With no name: the recommended one, or CooP with costs."""
        try:
            policy = Policy(name.lower()) if name else Policy.COOP if costs else RECOMMENDED
        except ValueError:
            raise InvalidInputError(
                f"The policy is one of {', '.join(Policy)}, not {quoted(name)}.",
                reason="UNKNOWN_POLICY",
                field="advice.suggest.policy",
            ) from None
        if policy is Policy.LEARNED and "policy_scores" not in self._what_if.engine.extras:
            raise PreconditionError(
                "This model has no learned policy; the intcem family has one.",
                reason="POLICY_UNAVAILABLE",
                field="advice.suggest.policy",
            )
        if costs and policy is not Policy.COOP:
            raise _invalid_cost(f"Only the policy coop weighs costs, and {policy} does not.")
        return Strategy(policy, self._penalties(costs, cost_weight) if costs else 0.0)

    def scores(
        self, strategy: Strategy, batch: CorrectedBatch, mode: Mode, now: Answers, seed: int = 0
    ) -> Floats:
        """[N, groups]: higher is sooner, and -inf where nothing is left to ask.

        `now` is the batch's answer. `seed` is the random policy's.
        """
        questions = self._questions
        still_open = questions.open(batch)
        chances = questions.chances(now.concept_probs, still_open)
        match strategy.policy:
            case Policy.RANDOM:
                shape = (len(batch), len(self._schema.groups))
                scores = np.random.default_rng(seed).random(shape, np.float32)
            case Policy.LEARNED:
                scores = self._what_if.engine.run_head(batch, ["policy_scores"])["policy_scores"]
            case Policy.UCP:
                scores = self._uncertainty(chances)
            case Policy.CCTP:
                pull = np.abs(self._what_if.slopes(batch)).sum(axis=2) * now.concept_probs
                counted = still_open & questions.is_first
                scores = questions.by_group(pull[:, questions.column] * counted)
            case Policy.ECTP:
                alternatives = self._what_if.engine.task.alternatives
                after = alternatives(self._what_if.answers(batch, mode, still_open))
                ratio = after + _TINY
                ratio /= (alternatives(now.class_probs) + _TINY)[:, None]
                divergence = np.vecdot(after, np.log(ratio, out=ratio)).sum(axis=2)
                scores = questions.by_group(chances * divergence.clip(0))
            case Policy.COOP:
                importance = self._importance(batch, mode, now, still_open, chances)
                share = strategy.uncertainty_weight
                scores = share * _scaled(self._uncertainty(chances)) - strategy.penalties
                scores += (1 - share) * _scaled(importance)
        return np.where(questions.by_group(still_open) > 0, scores, np.float32(-np.inf))

    def _uncertainty(self, chances: Floats) -> Floats:
        return self._questions.by_group(-chances * np.log2(chances + _TINY))

    def _importance(
        self, batch: CorrectedBatch, mode: Mode, now: Answers, still_open: Flags, chances: Floats
    ) -> Floats:
        """The size of the expected change in the probability of the present label."""
        questions, rows = self._questions, np.arange(len(batch))
        label = now.class_probs.argmax(axis=1)
        after = self._what_if.answers(batch, mode, still_open)[rows, :, label]
        expected = questions.by_question(chances * (after - now.class_probs[rows, label, None]))
        # The chances of a question add up to 1, so this counts each question once.
        return questions.by_group(chances * np.abs(expected)[:, questions.question])

    def _penalties(self, costs: Mapping[str, float], weight: float | None) -> Floats:
        groups = self._schema.group_index
        weight = 1.0 if weight is None else weight
        if not 0 <= weight <= 1e6:
            raise _invalid_cost(f"The cost weight must be from 0 to a million, not {weight}.")
        by_group = np.zeros(len(groups))
        for spelt, cost in costs.items():
            if (name := same_name(spelt, groups)) is None:
                hint = suggestion(str(spelt), groups, "GetModel lists its groups.")
                raise _invalid_cost(f"This model has no group {quoted(spelt)}. {hint}")
            if not 0 <= cost < math.inf:
                raise _invalid_cost(f"The cost of {name!r} must be 0 or more, not {cost}.")
            by_group[groups[name]] = cost
        return (weight * (by_group / (by_group.max() or 1))).astype(np.float32)


def _scaled(scores: Floats) -> Floats:
    scaled: Floats = scores / np.maximum(scores.max(axis=1, keepdims=True), _TINY)
    return scaled


def _invalid_cost(message: str) -> InvalidInputError:
    return InvalidInputError(message, reason="INVALID_COST", field="advice.suggest.costs")
