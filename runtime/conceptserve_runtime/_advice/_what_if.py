"""What the answer would become after each thing that a person could say next."""

from collections.abc import Iterator

import numpy as np

from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import CorrectedBatch, Engine, Mode, normalised
from ._questions import Questions

# The head's working arrays grow with rows times concepts times the embedding size.
_ROWS_PER_CALL = 1024
# Keeps products of probabilities from becoming denormal, which is many times slower.
_LEAST_LOG = -25.0


class WhatIf:
    """Looks one answer ahead: in closed form if the head is additive, and else a row for each."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.questions = Questions(engine.manifest)
        self.additive = "contributions" in engine.extras
        self._likelihoods: Floats | None = None

    def answers(self, batch: CorrectedBatch, mode: Mode, still_open: Flags) -> Floats:
        """[N, H, L]: the class probabilities after each open candidate; any, for the rest.

        The closed form is exact for the head. For the evidence classifier it takes the new
        statement to be independent of the earlier ones, given the class.
        """
        # The others' logits are no softmax's, or are sharpened by each correction.
        if self.additive and self.engine.task.has_one_class:
            return self._closed_form(batch, mode)
        rows, candidates = np.nonzero(still_open)
        answers = np.zeros((*still_open.shape, len(self.engine.task.classes)), np.float32)
        if len(rows):
            answers[rows, candidates] = self.exactly(batch, mode, rows, candidates)
        return answers

    def exactly(
        self, batch: CorrectedBatch, mode: Mode, rows: Indices, candidates: Indices
    ) -> Floats:
        """[pairs, L]: what Intervene would answer for each row with its candidate."""
        sets, values = self.questions.sets[candidates], self.questions.values[candidates]
        parts = _variants(batch, rows, sets, values)
        return np.concatenate([self.engine.answer(part, mode).class_probs for part in parts])

    def slopes(self, batch: CorrectedBatch) -> Floats:
        """[N, K, L]: how far each logit moves as a concept goes from absent to present."""
        count, concepts = batch.mask.shape
        if self.additive:
            present = batch.with_values(np.ones((count, concepts), bool), 1.0)
            return (
                2 * self.engine.run_head(present, ["contributions"], explain=True)["contributions"]
            )
        rows = np.arange(count).repeat(2 * concepts)
        sets = np.tile(np.eye(concepts, dtype=bool), (2 * count, 1))
        values = np.tile(np.array([1, 0], np.float32).repeat(concepts), count)[:, None]
        parts = _variants(batch, rows, sets, values)
        logits = np.concatenate(
            [self.engine.run_head(part, ["logits"])["logits"] for part in parts]
        )
        ends = logits.reshape(count, 2, concepts, -1)
        slopes: Floats = ends[:, 0] - ends[:, 1]
        return slopes

    def _closed_form(self, batch: CorrectedBatch, mode: Mode) -> Floats:
        count, questions = len(batch), self.questions
        # Each row twice: as it is, and with every concept present.
        both = batch.take(np.tile(np.arange(count), 2))
        both = both.with_values((np.arange(2 * count) >= count)[:, None], 1.0)
        wanted = ["logits", "contributions", *["evidence_logits"] * (mode is not Mode.AS_TRAINED)]
        outputs = self.engine.run_head(both, wanted, explain=True)

        evidence = None
        if mode is not Mode.AS_TRAINED:
            evidence = _floored_softmax(outputs["evidence_logits"][:count])[:, None]
            evidence = normalised(evidence * self._likelihood_of_candidates(batch))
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
        surprise = self._surprise_after_candidates(batch)
        return self.engine.guarded(batch.encodings, after, evidence, surprise)[0]

    def _surprise_after_candidates(self, batch: CorrectedBatch) -> Floats:
        """[N, H]: that of the other questions, and how unlikely the model found the candidate."""
        beliefs, questions = self.engine.beliefs, self.questions
        predicted, said = batch.encodings["concept_probs"], batch.said.astype(np.float32)
        so_far = beliefs.surprises(predicted, said, batch.values)[..., None]
        others = questions.without_question(so_far.sum(axis=1), so_far)[..., 0]
        own = np.abs(questions.value - beliefs.shares(predicted)[:, questions.column])
        surprise: Floats = np.maximum(others, 0) + own
        return surprise

    def _likelihood_of_candidates(self, batch: CorrectedBatch) -> Floats:
        """[H, L]: what each candidate says of the classes by itself. The same for any input."""
        if self._likelihoods is None:
            nothing = np.zeros_like(batch.mask[:1])
            blank = CorrectedBatch(batch.encodings, nothing, nothing)
            candidates = np.arange(len(self.questions))
            alone = self.exactly(blank, Mode.CORRECTIONS_ONLY, 0 * candidates, candidates)
            ratios = np.maximum(alone, 1e-9) / self.engine.prior(batch.encodings)
            self._likelihoods = ratios.astype(np.float32)
        return self._likelihoods


def _variants(
    batch: CorrectedBatch, rows: Indices, sets: Flags, values: Floats
) -> Iterator[CorrectedBatch]:
    for start in range(0, len(rows), _ROWS_PER_CALL):
        part = slice(start, start + _ROWS_PER_CALL)
        yield batch.take(rows[part]).with_values(sets[part], values[part])


def _floored_softmax(logits: Floats) -> Floats:
    """In place."""
    logits -= logits.max(axis=-1, keepdims=True)
    return normalised(np.exp(np.maximum(logits, _LEAST_LOG, out=logits), out=logits))
