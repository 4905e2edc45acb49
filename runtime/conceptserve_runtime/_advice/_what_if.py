"""What the answer would become after each thing that a person could say next."""

from collections.abc import Iterator

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Floats, Indices, normalised
from conceptserve_runtime._decision import Decider, Mode, Situation
from ._questions import Questions

# The head's working arrays grow with rows times concepts times the embedding size.
_ROWS_PER_CALL = 1024
# Keeps products of probabilities from becoming denormal, which is many times slower.
_LEAST_LOG = -25.0


class WhatIf:
    """Scores every candidate at once: in closed form if the head is additive, else a row each."""

    def __init__(self, decider: Decider, schema: Schema) -> None:
        self.decider = decider
        self.questions = Questions(schema)
        self.additive = "contributions" in decider.extras
        self._likelihoods: Floats | None = None

    def answers(self, situation: Situation, mode: Mode, still_open: Flags) -> Floats:
        """[N, H, L]: the class probabilities after each open candidate; any, for the rest.

        The closed form is exact for the head. For the evidence classifier it takes the new
        statement to be independent of the earlier ones, given the class.
        """
        if self.additive:
            return self._closed_form(situation, mode)
        rows, candidates = np.nonzero(still_open)
        answers = np.zeros((*still_open.shape, self.decider.classes), np.float32)
        if len(rows):
            answers[rows, candidates] = self.exactly(situation, mode, rows, candidates)
        return answers

    def exactly(
        self, situation: Situation, mode: Mode, rows: Indices, candidates: Indices
    ) -> Floats:
        """[pairs, L]: what Intervene would answer for each row with its candidate."""
        sets, values = self.questions.sets[candidates], self.questions.values[candidates]
        parts = _variants(situation, rows, sets, values)
        return np.concatenate([self.decider.answer(part, mode).class_probs for part in parts])

    def slopes(self, situation: Situation) -> Floats:
        """[N, K, L]: how far each logit moves as a concept goes from absent to present."""
        count, concepts = situation.mask.shape
        if self.additive:
            present = situation.told(np.ones((count, concepts), bool), 1.0)
            return 2 * self.decider.explain(present, ["contributions"])["contributions"]
        rows = np.arange(count).repeat(2 * concepts)
        sets = np.tile(np.eye(concepts, dtype=bool), (2 * count, 1))
        values = np.tile(np.array([1, 0], np.float32).repeat(concepts), count)[:, None]
        parts = _variants(situation, rows, sets, values)
        logits = np.concatenate([self.decider.run(part, ["logits"])["logits"] for part in parts])
        ends = logits.reshape(count, 2, concepts, -1)
        slopes: Floats = ends[:, 0] - ends[:, 1]
        return slopes

    def _closed_form(self, situation: Situation, mode: Mode) -> Floats:
        count, questions = len(situation), self.questions
        # Each row twice: as it is, and with every concept present.
        both = situation.take(np.tile(np.arange(count), 2))
        both = both.told((np.arange(2 * count) >= count)[:, None], 1.0)
        wanted = ["logits", "contributions", *["evidence_logits"] * (mode is not Mode.AS_TRAINED)]
        outputs = self.decider.explain(both, wanted)

        evidence = None
        if mode is not Mode.AS_TRAINED:
            evidence = _floored_softmax(outputs["evidence_logits"][:count])[:, None]
            evidence = normalised(evidence * self._likelihood_of_candidates(situation))
            if mode is Mode.CORRECTIONS_ONLY:
                return evidence

        # At the value v a concept contributes (2v - 1) times what it does when present.
        now, present = outputs["contributions"][:count], outputs["contributions"][count:]
        logits = present.take(questions.column, axis=1)
        logits *= 2 * questions.value[:, None]
        logits += questions.without_question(outputs["logits"][:count], now + present)
        after = _floored_softmax(logits)
        if evidence is None:
            return after
        surprise = self._surprise_after_candidates(situation)
        return self.decider.guarded(situation.encodings, after, evidence, surprise)[0]

    def _surprise_after_candidates(self, situation: Situation) -> Floats:
        """[N, H]: that of the other questions, and how unlikely the model found the candidate."""
        beliefs, questions = self.decider.beliefs, self.questions
        predicted, said = situation.encodings["concept_probs"], situation.said.astype(np.float32)
        so_far = beliefs.surprises(predicted, said, situation.values)[..., None]
        others = questions.without_question(so_far.sum(axis=1), so_far)[..., 0]
        own = np.abs(questions.value - beliefs.shares(predicted)[:, questions.column])
        surprise: Floats = np.maximum(others, 0) + own
        return surprise

    def _likelihood_of_candidates(self, situation: Situation) -> Floats:
        """[H, L]: what each candidate says of the classes by itself. The same for any input."""
        if self._likelihoods is None:
            nothing = np.zeros_like(situation.mask[:1])
            blank, candidates = (
                Situation(situation.encodings, nothing, nothing),
                len(self.questions),
            )
            rows = np.zeros(candidates, np.int64)
            alone = self.exactly(blank, Mode.CORRECTIONS_ONLY, rows, np.arange(candidates))
            ratios = np.maximum(alone, 1e-9) / self.decider.prior(situation.encodings)
            self._likelihoods = ratios.astype(np.float32)
        return self._likelihoods


def _variants(
    situation: Situation, rows: Indices, sets: Flags, values: Floats
) -> Iterator[Situation]:
    for start in range(0, len(rows), _ROWS_PER_CALL):
        part = slice(start, start + _ROWS_PER_CALL)
        yield situation.take(rows[part]).told(sets[part], values[part])


def _floored_softmax(logits: Floats) -> Floats:
    """In place."""
    logits -= logits.max(axis=-1, keepdims=True)
    return normalised(np.exp(np.maximum(logits, _LEAST_LOG, out=logits), out=logits))
