"""The intervention curve: accuracy as a simulated expert corrects groups in a policy's order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptserve_evaluate._answers import Answerer, Encoded, Encodings, chunks
from conceptserve_runtime._advice import Policy, Ranker, Strategy, WhatIf
from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Floats, Indices, InvalidInputError, quoted
from conceptserve_runtime._decision import CorrectedBatch, Engine, Labels, Mode, task_of

_DEFAULT_ERROR_RATE = 0.05
# An expert who only fixes mistakes lets a measured concept's level be off by this much.
_NEAR_ENOUGH = 0.05
ORACLE = "oracle"
POLICIES = (*Policy, ORACLE)

# A ranking holds samples times candidates times classes; this many floats stay in the cache.
_FLOATS_PER_CALL = 1 << 18


@dataclass(frozen=True)
class CurvePoint:
    """One point of an intervention curve.

    Attributes:
        fraction: The share of each sample's concept groups that is corrected.
        accuracy: The task's `metric` with those corrections.
    """

    fraction: float
    accuracy: float


def random_turns(samples: int, groups: int, seed: int) -> Indices:
    """Draws each group's turn to be corrected, from 0, for each sample: [samples, groups]."""
    return np.random.default_rng(seed).random((samples, groups)).argsort(axis=1)


def corrected_labels(
    answer: Answerer, schema: Schema, encodings: Encodings, stated: Floats, turns: Indices
) -> Labels:
    """[groups + 1, samples, ...]: the predicted label after 0, 1, ... groups are set to `stated`.

    A concept that is NaN in `stated` keeps the model's own prediction.
    """
    predicted, task = [], task_of(schema)
    known, concept_turns = ~np.isnan(stated), turns[:, schema.group_of]
    for step in range(len(schema.groups) + 1):
        corrected = known & (concept_turns < step)
        values = np.where(corrected, stated, 0).astype(np.float32, order="C")
        scores = answer(encodings, corrected.astype(np.float32, order="C"), values)
        predicted.append(task.labels(scores))
    return np.stack(predicted)


def curve_area(curve: Sequence[CurvePoint]) -> float:
    """The area under the curve, by trapezoids."""
    area = np.trapezoid([point.accuracy for point in curve], [point.fraction for point in curve])
    # Rounding can carry a perfect curve just past 1.
    return min(1.0, float(area))


@dataclass(frozen=True)
class Expert:
    """A simulated expert. By default it is always right, and answers every question."""

    error_rate: float = 0.0
    fixes_only_mistakes: bool = False

    @classmethod
    def parse(cls, text: str) -> "Expert":
        """Reads `right`, `noisy`, `noisy:RATE` or `fixes-mistakes`."""
        if text in ("right", "fixes-mistakes"):
            return cls(fixes_only_mistakes=text != "right")
        kind, _, given = text.partition(":")
        try:
            rate = float(given) if given else _DEFAULT_ERROR_RATE
        except ValueError:
            rate = math.nan
        if kind != "noisy" or not 0 <= rate <= 1:
            raise InvalidInputError(
                "An expert is right, fixes-mistakes, or noisy:RATE with a rate from 0 to 1; "
                f"not {quoted(text)}.",
                reason="UNKNOWN_EXPERT",
            )
        return cls(error_rate=rate)

    def __str__(self) -> str:
        if self.fixes_only_mistakes:
            return "fixes-mistakes"
        return f"noisy:{self.error_rate:g}" if self.error_rate else "right"

    def statements(self, schema: Schema, truth: Floats, predicted: Floats, seed: int) -> Floats:
        """Returns what it says of each concept [N, K]; NaN is silence. A group errs as a whole."""
        random, stated = np.random.default_rng([seed, 1]), truth.copy()
        for group, members in zip(schema.groups, schema.group_columns, strict=True):
            columns = list(members)
            said = truth[:, columns]
            if group.exclusive and len(columns) > 1:
                member = said.argmax(axis=1)
                already_right = (predicted[:, columns].argmax(axis=1) == member)[:, None]
                slips = random.random((len(said), 1)) < self.error_rate
                other = (member + random.integers(1, len(columns), len(said))) % len(columns)
                wrong = np.eye(len(columns))[other] + 0 * said  # Unknown stays unknown.
            else:
                already_right = (predicted[:, columns] > 0.5) == (said > 0.5)
                slips, wrong = random.random(said.shape) < self.error_rate, 1 - said
                if group.name in schema.measured:
                    already_right = np.abs(predicted[:, columns] - said) < _NEAR_ENOUGH
            said = np.where(slips, wrong, said)
            stated[:, columns] = np.where(already_right & self.fixes_only_mistakes, np.nan, said)
        return stated


class PolicySimulator:
    """Plays a policy out: asks one question, sees the answer, and ranks the rest again."""

    def __init__(self, engine: Engine, policy: str | Strategy) -> None:
        self._engine, schema = engine, engine.manifest
        self._members: Flags = schema.membership() > 0
        what_if = WhatIf(engine)
        self._ranker = Ranker(what_if)
        self._rows = max(1, _FLOATS_PER_CALL // (len(what_if.questions) * len(schema.classes)))
        self._strategy: Strategy | None = None
        if isinstance(policy, Strategy):
            self._strategy = policy
        elif policy.lower() not in POLICIES:
            raise InvalidInputError(
                f"The policy is one of {', '.join(POLICIES)}, not {quoted(policy)}.",
                reason="UNKNOWN_POLICY",
                field="policy",
            )
        elif policy.lower() != ORACLE:
            self._strategy = self._ranker.strategy(policy)

    def turns(
        self, data: Encoded, stated: Floats, mode: Mode, seed: int, steps: int | None = None
    ) -> Indices:
        """[samples, groups]: each group's turn, from 0. `stated` is what the expert would say.

        With `steps`, only that many are chosen, and the rest share the next turn.
        """
        samples, groups = len(stated), len(self._members)
        if self._strategy and self._strategy.policy is Policy.RANDOM:
            return random_turns(samples, groups, seed)
        steps = groups - 1 if steps is None else min(steps, groups - 1)
        turns = np.full((samples, groups), steps, np.int64)
        for rows, encodings in chunks(data.encodings):
            known, values = ~np.isnan(stated[rows]), np.nan_to_num(stated[rows]).astype(np.float32)
            nothing = np.zeros(values.shape, np.float32)
            batch, turn = CorrectedBatch(encodings, nothing, nothing), turns[rows]
            for step in range(steps):
                if self._strategy:
                    scores = self._by_policy(self._strategy, batch, mode)
                else:
                    scores = self._by_oracle(batch, mode, known, values, data.labels[rows])
                # A group that the expert was silent on stays open, but is not asked about twice.
                chosen = np.where(turn < step, -np.inf, np.nan_to_num(scores)).argmax(axis=1)
                turn[np.arange(len(turn)), chosen] = step
                batch = batch.with_values(self._members[chosen] & known, values)
        return turns

    def _by_policy(self, strategy: Strategy, batch: CorrectedBatch, mode: Mode) -> Floats:
        starts = range(0, len(batch), self._rows)
        parts = (batch.take(slice(start, start + self._rows)) for start in starts)
        rank, answer = self._ranker.scores, self._engine.answer
        return np.concatenate([rank(strategy, part, mode, answer(part, mode)) for part in parts])

    def _by_oracle(
        self, batch: CorrectedBatch, mode: Mode, known: Flags, values: Floats, labels: Labels
    ) -> Floats:
        """Scores each group by the true label's probability once that group is corrected."""
        answers = (
            self._engine.answer(batch.with_values(members & known, values), mode).class_probs
            for members in self._members
        )
        likelihood = self._engine.task.likelihood
        return np.stack([likelihood(labels, answer).prod(axis=1) for answer in answers], axis=1)
