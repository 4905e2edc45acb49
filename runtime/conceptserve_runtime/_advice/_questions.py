"""The answers that a person could still give, laid out as arrays."""

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import CorrectedBatch


class Questions:
    """The questions that a person can be asked, and the candidate answers to each.

    A question is an exclusive group, or any other concept. A candidate sets `column` to `value`,
    and the rest of an exclusive group to 0. There are H candidates, ordered by group.
    """

    def __init__(self, schema: Schema) -> None:
        asked: list[tuple[int, tuple[int, ...]]] = []
        for index, columns in enumerate(schema.group_columns):
            exclusive = schema.groups[index].exclusive
            asked += [(index, columns)] if exclusive else [(index, (c,)) for c in columns]
        candidates = [
            (question, group, column, value)
            for question, (group, columns) in enumerate(asked)
            for column in columns
            for value in ((1,) if schema.groups[group].exclusive else (1, 0))
        ]
        table: Indices = np.array(candidates, dtype=np.int64)
        self.question, self.group, self.column = table[:, 0], table[:, 1], table[:, 2]
        self.value = table[:, 3].astype(np.float32)
        self._question_starts = _starts(self.question)
        self._group_starts = _starts(self.group)
        self._present = np.flatnonzero(self.value)
        self._concept_starts = _starts(self.question[self._present])

        owner = np.empty(len(schema.concepts), np.int64)
        owner[self.column] = self.question
        #: [H, K]: the concepts that each candidate sets, and what it sets them to.
        self.sets: Flags = self.question[:, None] == owner
        self.values: Floats = np.zeros(self.sets.shape, np.float32)
        self.values[np.arange(len(table)), self.column] = self.value

    def __len__(self) -> int:
        return len(self.column)

    def open(self, batch: CorrectedBatch) -> Flags:
        """[N, H]: the candidates that are still worth asking about.

        Ruling out members of an exclusive group leaves it open while two or more remain.
        """
        said = batch.said
        free = ~said if batch.judgeable is None else ~said & (batch.judgeable > 0.5)
        free, affirmed = free[:, self.column], (said & (batch.values > 0))[:, self.column]
        still_open: Flags = free & (self._total(free) > 1) & (self._total(affirmed) == 0)
        return still_open

    def chances(self, concept_probs: Floats, still_open: Flags) -> Floats:
        """[N, H]: how likely the model finds each candidate. An open question's add up to 1."""
        present = concept_probs[:, self.column]
        weights = (np.where(self.value > 0, present, 1 - present).clip(0, 1) + 1e-9) * still_open
        chances: Floats = weights / np.maximum(self._total(weights), 1e-30)
        return chances

    def by_question(self, per_candidate: np.ndarray) -> Floats:
        """[N, H] to [N, questions], by adding up."""
        return np.add.reduceat(per_candidate, self._question_starts, axis=1, dtype=np.float32)

    def by_group(self, per_candidate: np.ndarray) -> Floats:
        """[N, H] to [N, groups], by adding up."""
        return np.add.reduceat(per_candidate, self._group_starts, axis=1, dtype=np.float32)

    def without_question(self, total: Floats, per_concept: Floats) -> Floats:
        """[N, H, L]: `total` [N, L], less the [N, K, L] of the concepts that a candidate sets."""
        if len(self._concept_starts) == len(self._present):  # No question has several concepts.
            return (total[:, None] - per_concept).take(self.column, axis=1)
        ordered = per_concept.take(self.column[self._present], axis=1)
        sums = np.add.reduceat(ordered, self._concept_starts, axis=1)
        return (total[:, None] - sums).take(self.question, axis=1)

    def _total(self, per_candidate: np.ndarray) -> Floats:
        return self.by_question(per_candidate)[:, self.question]


def _starts(ordered: Indices) -> Indices:
    return np.flatnonzero(np.diff(ordered, prepend=-1))
