"""The answers that a person could still give, laid out as arrays."""

import math
from collections.abc import Sequence

import numpy as np

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Flags, Floats, Indices
from conceptserve_runtime._decision import CorrectedBatch

# The answers that are tried for a measured concept.
_LEVELS = [(step + 0.5) / 10 for step in range(10)]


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

        def answers(group: int, column: int) -> Sequence[float]:
            if column in schema._measures:
                return _LEVELS
            return (1,) if schema.groups[group].exclusive else (1, 0)

        candidates = [
            (question, group, column, value)
            for question, (group, columns) in enumerate(asked)
            for column in columns
            for value in answers(group, column)
        ]
        table: Indices = np.array([each[:3] for each in candidates], dtype=np.int64)
        self.question, self.group, self.column = table[:, 0], table[:, 1], table[:, 2]
        self.value = np.array([each[3] for each in candidates], np.float32)
        self._schema = schema
        self._question_starts = _starts(self.question)
        self._group_starts = _starts(self.group)
        #: [H]: one candidate for each concept.
        self.is_first: Flags = np.diff(self.column, prepend=-1) != 0
        self._present = np.flatnonzero(self.is_first)
        self._measured = np.flatnonzero(schema._is_measured()[self.column])
        errors = [schema._measures[column].error for column in self.column[self._measured]]
        self._errors = np.maximum(np.array(errors, np.float32), _LEVELS[0])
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
        weights = np.where(self.value > 0, present, 1 - present).clip(0, 1)
        if len(measured := self._measured):
            deviations = (self.value[measured] - present[:, measured]) / self._errors
            weights[:, measured] = np.exp(-np.square(deviations) / 2)
        weights = (weights + 1e-9) * still_open
        chances: Floats = weights / np.maximum(self._total(weights), 1e-30)
        return chances

    def correction(self, candidate: int) -> tuple[str, bool | float]:
        """Returns a candidate as a person would send it."""
        name, value = self._schema.concepts[self.column[candidate]], self.value[candidate]
        if (measure := self._schema.measured.get(name)) is None:
            return name, bool(value)
        step = np.diff(np.interp(_LEVELS, measure.levels, measure.values)).min()
        amount = round(float(measure.amount(value)), 1 - math.floor(math.log10(step)))
        least = -math.inf if measure.min is None else measure.min
        return name, min(max(amount, least), math.inf if measure.max is None else measure.max)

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
