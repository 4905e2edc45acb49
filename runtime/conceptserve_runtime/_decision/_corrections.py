"""Parses a person's corrections into the head's `mask` and `values`. No other code parses them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

import numpy as np

from conceptserve_runtime._bundle import GROUP_SEPARATOR, Group, Measure, Schema
from conceptserve_runtime._common import (
    FLOAT,
    TRUTH_WORDS,
    Floats,
    InvalidInputError,
    Row,
    quoted,
    same_name,
    same_value,
    suggestion,
)
from conceptserve_runtime._inputs import outside

CorrectionValue = bool | float | str
Corrections = Mapping[str, CorrectionValue] | Iterable[tuple[str, CorrectionValue]]
#: The column and the value that a name and a word come to.
Statements = Mapping[tuple[str, CorrectionValue], tuple[int, float]]

CANNOT_JUDGE = "cannot-judge"
"""The value of a correction that says that the person cannot tell."""
_CANNOT_JUDGE_WORDS = {CANNOT_JUDGE, "cannot judge", "cannot_judge"}
# Lets three members of a group be given as 0.33 each.
_SUM_TOLERANCE = 0.0101
# Makes members that were all predicted as 0 share equally.
_FLOOR = np.float32(1e-30)
_LARGEST = float(np.finfo(np.float32).max)
_NOTHING_USUAL: Statements = {}


@dataclass(slots=True)
class Resolved:
    """One input's corrections, checked and by column."""

    #: The value of each column that is named, or is in an exclusive group with one that is.
    settled: dict[int, float]
    named: tuple[int, ...]
    # As in `CorrectedBatch`; None if all ones.
    stated: Floats | None = None
    judgeable: Floats | None = None
    #: The measured concepts' values as they were given; `settled` has their levels.
    amounts: dict[int, float] | None = None


def usual_statements(schema: Schema) -> Statements:
    """Reads, once, what people mostly say: yes or no to a concept, or a group's member."""
    words: tuple[CorrectionValue, ...] = (True, False, *TRUTH_WORDS)
    usual = [
        (name, word) for name in schema.concepts if name not in schema.measured for word in words
    ]
    for group in (group for group in schema.groups if group.exclusive):
        members = (each.removeprefix(group.name + GROUP_SEPARATOR) for each in group.concepts)
        usual += [
            (group.name, each) for each in members if not _not_judged(schema, group.name, each)
        ]
    statements = {}
    for name, given in usual:
        with suppress(InvalidInputError):
            statements[name, given] = _parse(schema, name, given, "")
    return statements


def resolve(
    schema: Schema, corrections: Corrections, predicted: Row, usual: Statements = _NOTHING_USUAL
) -> Resolved:
    """Checks the corrections, and completes each exclusive group that they touch."""
    pairs = corrections.items() if hasattr(corrections, "items") else corrections
    concept_index, exclusive_group_of = schema.concept_index, schema._exclusive_group_of
    stated: dict[int, float] = {}
    touched: dict[int, int] = {}  # For each exclusive group, the last correction that is in it.
    unjudged: set[int] = set()
    measured, amounts = schema.measured, None
    for position, (name, given) in enumerate(pairs):
        if type(given) in (bool, str) and (read := usual.get((name, given))):
            column, value = read
        elif isinstance(given, str) and (columns := _not_judged(schema, name, given)):
            for column in columns:
                if column in stated or column in unjudged:
                    raise _duplicate(schema.concepts[column], _field(position))
            unjudged.update(columns)
            continue
        elif measured and (known := _known(schema, name)) in measured:
            column, amounts = concept_index[known], amounts or {}
            amounts[column] = _amount(known, measured[known], given, _field(position))
            value = float(measured[known].level(amounts[column]))
        else:
            column, value = _parse(schema, name, given, _field(position))
        if column in stated or column in unjudged:
            raise _duplicate(schema.concepts[column], _field(position))
        stated[column] = value
        if column in exclusive_group_of:
            touched[exclusive_group_of[column]] = position
    if not touched and not unjudged:
        return Resolved(stated, tuple(stated), None, None, amounts)

    settled, size = dict(stated), len(schema.concepts)
    guessed: list[int] = []
    for index, position in touched.items():
        rest = _complete_group(schema, index, stated, predicted, _field(position))
        settled.update(rest)
        # One member left, or nothing left to share, follows from what the person said.
        if len(rest) > 1 and sum(rest.values()) > _SUM_TOLERANCE:
            guessed += rest
    return Resolved(
        settled,
        tuple(stated),
        _ones_except(guessed, size) if guessed else None,
        _ones_except(list(unjudged), size) if unjudged else None,
        amounts,
    )


def mask_and_values(batch: Sequence[Resolved], concepts: int) -> tuple[Floats, Floats]:
    """Makes the head's two inputs, [N, K] each."""
    shape, size = (len(batch), concepts), 4 * len(batch) * concepts
    # Through memoryviews, since NumPy is slow to set single items.
    mask, values = memoryview(bytearray(size)).cast("f"), memoryview(bytearray(size)).cast("f")
    for row, resolved in enumerate(batch):
        for column, value in resolved.settled.items():
            mask[row * concepts + column], values[row * concepts + column] = 1.0, value
    return np.ndarray(shape, FLOAT, mask), np.ndarray(shape, FLOAT, values)  # type: ignore[arg-type]


def _field(position: int) -> str:
    return f"corrections[{position}]"


def _ones_except(columns: list[int], size: int) -> Floats:
    ones = np.ones(size, np.float32)
    ones[columns] = 0
    return ones


def _not_judged(schema: Schema, name: str, given: str) -> tuple[int, ...]:
    """The columns of the concept or the whole group, if `given` says "cannot judge"."""
    if given.strip().casefold() not in _CANNOT_JUDGE_WORDS:
        return ()
    name = _known(schema, name)
    if name in schema.concept_index:
        return (schema.concept_index[name],)
    # A group may have a member that is really called so.
    if name in schema.group_index and name + GROUP_SEPARATOR + given not in schema.concept_index:
        return schema.group_columns[schema.group_index[name]]
    return ()


def _known(schema: Schema, name: str) -> str:
    """The concept or group as the model spells it; or `name`, if there is none."""
    if name in schema.concept_index or name in schema.group_index:
        return name
    return same_name(name, schema.concept_index) or same_name(name, schema.group_index) or name


def _duplicate(concept: str, field: str) -> InvalidInputError:
    return InvalidInputError(
        f"{concept!r} is corrected twice. Send one value for it.",
        reason="DUPLICATE_CORRECTION",
        field=field,
        metadata={"concept": concept},
    )


def _parse(schema: Schema, name: str, given: CorrectionValue, field: str) -> tuple[int, float]:
    name = _known(schema, name)
    if (column := schema.concept_index.get(name)) is not None:
        return column, _probability(name, given, field)
    if (index := schema.group_index.get(name)) is not None:
        return schema.concept_index[_member(schema.groups[index], given, field)], 1.0

    known = [*schema.concepts, *(group.name for group in schema.groups if group.exclusive)]
    hint = suggestion(str(name), known, "GetModel lists its concepts.")
    raise InvalidInputError(
        f"This model has no concept {quoted(name)}. {hint}",
        reason="UNKNOWN_CONCEPT",
        field=field,
        metadata={"concept": str(name)[:200]},
    )


def _probability(name: str, given: CorrectionValue, field: str) -> float:
    if isinstance(given, str) and (word := given.strip().casefold()) in TRUTH_WORDS:
        return TRUTH_WORDS[word]
    try:
        value = float(given)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not 0 <= value <= 1:
        raise InvalidInputError(
            f"{name!r} cannot be {quoted(given)}. "
            "Give present, absent, yes, no, cannot-judge, or a probability between 0 and 1.",
            reason="INVALID_CORRECTION_VALUE",
            field=field,
            metadata={"concept": name},
        )
    return value


def _amount(name: str, measure: Measure, given: CorrectionValue, field: str) -> float:
    """Reads a measured concept's value: a number, perhaps written out with the concept's unit."""
    text = "" if isinstance(given, bool | np.bool_) else str(given).strip()
    if measure.unit and text.casefold().endswith(measure.unit.casefold()):
        text = text[: -len(measure.unit)]
    try:
        amount = math.nan if "_" in text else float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        amount = math.nan
    if not abs(amount) <= _LARGEST:
        unit = f" in {measure.unit}" if measure.unit else ""
        problem = (
            f"is measured, so it cannot be {quoted(given)}. Give a number{unit}, such as "
            f"{float(measure.amount(0.5)):.4g}, or cannot-judge."
        )
        problem += " Write decimals with a point, and no comma." * ("," in text)
    elif not (problem := outside(amount, measure)):
        return amount
    raise InvalidInputError(
        f"{name!r} {problem}",
        reason="INVALID_CORRECTION_VALUE",
        field=field,
        metadata={"concept": name},
    )


def _member(group: Group, given: CorrectionValue, field: str) -> str:
    """Finds the concept that `{group: member}` names."""
    if not group.exclusive:
        raise InvalidInputError(
            f"Several members of {group.name!r} can be present at once, so correct each by its "
            f"own name, such as {group.concepts[0]!r}.",
            reason="GROUP_NOT_EXCLUSIVE",
            field=field,
            metadata={"group": group.name},
        )
    members = {c.removeprefix(group.name + GROUP_SEPARATOR): c for c in group.concepts}
    text = f"{given:.15g}" if isinstance(given, float) else str(given).strip()
    text = text.removeprefix(group.name + GROUP_SEPARATOR)
    if (member := text if text in members else same_value(text, members)) is not None:
        return members[member]
    listed = quoted(list(members), limit=600)
    raise InvalidInputError(
        f"{group.name!r} has no member {quoted(given)}. "
        + suggestion(text, members, f"Its members are {listed}."),
        reason="UNKNOWN_GROUP_MEMBER",
        field=field,
        metadata={"group": group.name},
    )


def _complete_group(
    schema: Schema, index: int, stated: Mapping[int, float], predicted: Row, field: str
) -> dict[int, float]:
    """Shares the probability left over among the unnamed members, as the model ranked them."""
    columns = schema.group_columns[index]
    rest = [column for column in columns if column not in stated]
    total = sum(stated.get(column, 0.0) for column in columns)

    if total > 1 + _SUM_TOLERANCE or (not rest and total < 1 - _SUM_TOLERANCE):
        name = schema.groups[index].name
        present = [schema.concepts[column] for column in columns if stated.get(column) == 1]
        if len(present) > 1:
            problem = f"both {present[0]!r} and {present[1]!r} are marked present"
        elif total == 0:
            problem = "all of its members are marked absent"
        else:
            problem = f"the probabilities of its members add up to {total:.3g}, not 1"
        raise InvalidInputError(
            f"The group {name!r} is exclusive, so exactly one member is present, but {problem}.",
            reason="EXCLUSIVE_GROUP_CONFLICT",
            field=field,
            metadata={"group": name},
        )

    # The floor makes members that were all predicted as 0 share equally.
    weights = [float(predicted[column]) + 1e-30 for column in rest]
    left_over, weight_sum = max(0.0, 1 - total), sum(weights)
    return {c: left_over * weight / weight_sum for c, weight in zip(rest, weights, strict=True)}


class Beliefs:
    """What a model believes about the concepts, and how far corrections are from that.

    A model scores each concept alone, though exactly one of an exclusive group is present.
    """

    def __init__(self, schema: Schema) -> None:
        self._members = schema.membership()[[group.exclusive for group in schema.groups]]
        in_group = self._members.sum(axis=0)
        self._alone, self._floor = 1 - in_group, _FLOOR * in_group
        # Naming another member moves two concepts, and is one statement.
        self._weights = 2 - in_group
        if causes := getattr(schema, "causes", ()):  # What does not lead to the label is no news.
            leading = {"label"}
            while more := {cause for cause, effect in causes if effect in leading} - leading:
                leading |= more
            owners = zip(schema.concepts, schema.group_of, strict=True)
            self._weights *= [bool({name, schema.groups[at].name} & leading) for name, at in owners]
        self._measured = list(schema._measures)

    def shares(self, concept_probs: Floats, mask: Floats | None = None) -> Floats:
        """Scales each exclusive group of [N, K] to add up to 1. A corrected 0 stays exactly 0."""
        if not len(self._members):
            return concept_probs
        floor = self._floor if mask is None else self._floor * (1 - mask)
        floored: Floats = concept_probs + floor
        totals = np.maximum(floored @ self._members.T, _FLOOR)
        floored /= totals @ self._members + self._alone
        return floored

    def surprises(self, concept_probs: Floats, said: Floats, values: Floats) -> Floats:
        """Returns [N, K]: how far each statement is from the model's belief. 0.5 is no surprise."""
        lean = values - 0.5
        if self._measured:  # A level in the middle is as firm a statement as any other.
            lean[..., self._measured] = 0.5
        distance: Floats = np.abs((values - self.shares(concept_probs)) * lean)
        distance *= said
        distance *= self._weights
        return distance

    def surprise(self, concept_probs: Floats, said: Floats, values: Floats) -> Floats:
        """Returns [N]: the sum of `surprises`."""
        return cast(Floats, self.surprises(concept_probs, said, values).sum(axis=1))

    def surprise_of(self, concept_probs: Floats, said: Mapping[int, float]) -> float:
        """`surprise` for one row [1, K], where NumPy's calls would be the whole cost."""
        total, belief, weight = 0.0, self.shares(concept_probs).item, self._weights.item
        for column, value in said.items():
            lean = 0.5 if column in self._measured else value - 0.5
            total += abs((value - belief(column)) * lean) * weight(column)
        return total
