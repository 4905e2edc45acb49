"""A stored case as plain values. `_cases` holds the database, and is loaded only if it is used."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from conceptserve_runtime._bundle import Schema
from conceptserve_runtime._common import Floats
from conceptserve_runtime._decision import Corrections, CorrectionValue, Encoded, Outcome
from conceptserve_server._models import ServedModel
from conceptserve_server._queues import SentInput


def case_key(model: str, case_id: str, input_digest: str) -> str:
    """Names a case, so that a retry, or another replica, stores it only once."""
    return hashlib.sha256(f"{input_digest}{len(model)} {model}{case_id}".encode()).hexdigest()[:32]


class CaseStatus(IntEnum):
    """How far a review has come. The API and the database have the same numbers."""

    OPEN = 1
    CONFIRMED = 2
    DISPUTED = 3


class CaseModel(Schema):
    """What the store keeps of a bundle, so that its cases outlive it."""

    model_id: str
    feature_names: tuple[str, ...]


class AnsweredCase(NamedTuple):
    """An input that Predict has just answered."""

    key: str
    caller: str
    model: ServedModel
    given: SentInput
    encoded: Encoded
    state: bytes
    corrections: Corrections
    outcome: Outcome


@dataclass(frozen=True)
class Confirmation:
    """What one expert settled on."""

    label: str
    #: As they were sent.
    corrections: dict[str, CorrectionValue]
    #: What they come to, by concept: a probability, a measured value, or `CANNOT_JUDGE`.
    stated: dict[str, float | str]
    reviewer: str
    #: In microseconds since 1970, as are all the store's times.
    created: int
    number: int = 0

    def agrees_with(self, other: "Confirmation") -> bool:
        """Whether the two say the same, however they spell it."""
        return (self.label, self.stated) == (other.label, other.stated)


@dataclass(frozen=True)
class Case:
    """One input's answer and confirmations."""

    key: str
    case_id: str
    input_digest: str
    caller: str
    created: int
    status: CaseStatus
    model: CaseModel
    model_digest: str
    #: The answer but for its probabilities, by the names of a `Prediction`'s fields.
    answer: dict[str, Any]
    #: What the server's `min_confidence` is compared with.
    confidence: float
    class_probs: Floats
    concept_probs: Floats
    #: Those that came with Predict.
    corrections: dict[str, CorrectionValue]
    #: All of them, in order. Those after the one that counts are dissents.
    confirmations: Sequence[Confirmation]
    #: The number of the confirmation that counts; 0 while the case is open.
    standing: int

    @property
    def confirmation(self) -> Confirmation | None:
        """The confirmation that counts."""
        return self.confirmations[self.standing - 1] if self.standing else None

    @property
    def dissents(self) -> Sequence[Confirmation]:
        """The confirmations that disagree with it, and are not settled."""
        return self.confirmations[self.standing :]


class CaseQuery(NamedTuple):
    """Which cases to list. What is empty matches any."""

    model: str
    case_id: str
    caller: str
    status: int
    doubtful_first: bool


class CasePage(NamedTuple):
    """One page of a list."""

    cases: list[Case]
    next_token: str
    #: On the first page: how many cases of each status match the query's other filters.
    counts: dict[int, int]


class Erased(NamedTuple):
    """How much was removed."""

    cases: int
    memory_entries: int
