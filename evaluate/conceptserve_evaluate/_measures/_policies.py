"""The order in which a policy asks about each sample's groups, as a server would suggest it."""

import numpy as np

from conceptserve_evaluate._answers import Encoded, chunks
from conceptserve_runtime._advice import Policy, Ranker, Strategy, WhatIf
from conceptserve_runtime._common import Flags, Floats, Indices, InvalidInputError, quoted
from conceptserve_runtime._decision import CorrectedBatch, Engine, Mode
from ._curve import random_turns

ORACLE = "oracle"
POLICIES = (*Policy, ORACLE)

# A ranking holds samples times candidates times classes; this many floats stay in the cache.
_FLOATS_PER_CALL = 1 << 18


class Interviewer:
    """Asks one question, sees the answer, and ranks the rest again."""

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
                    scores = self._ranked(self._strategy, batch, mode)
                else:
                    scores = self._foreseen(batch, mode, known, values, data.labels[rows])
                # A group that the expert was silent on stays open, but is not asked about twice.
                chosen = np.where(turn < step, -np.inf, np.nan_to_num(scores)).argmax(axis=1)
                turn[np.arange(len(turn)), chosen] = step
                batch = batch.with_values(self._members[chosen] & known, values)
        return turns

    def _ranked(self, strategy: Strategy, batch: CorrectedBatch, mode: Mode) -> Floats:
        scores = []
        for start in range(0, len(batch), self._rows):
            part = batch.take(slice(start, start + self._rows))
            scores.append(
                self._ranker.scores(strategy, part, mode, self._engine.answer(part, mode))
            )
        return np.concatenate(scores)

    def _foreseen(
        self, batch: CorrectedBatch, mode: Mode, known: Flags, values: Floats, labels: Indices
    ) -> Floats:
        """The oracle knows the answers and the label: the true class's probability after each."""
        answers = (
            self._engine.answer(batch.with_values(members & known, values), mode).class_probs
            for members in self._members
        )
        return np.stack([answer[np.arange(len(labels)), labels] for answer in answers], axis=1)
