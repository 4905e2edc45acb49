"""Compares two bundles' answers, as a server would give them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_dataio._datasets import read_data_to_measure
from conceptserve_evaluate._answers import Decided, EvalSet, chunks, decide, encode, reader_for
from conceptserve_evaluate._measures import (
    DecisionFigures,
    GroupFigures,
    decision_figures,
    subgroup_figures,
)
from conceptserve_runtime._bundle import Manifest, Schema
from conceptserve_runtime._common import Floats, Indices, InvalidInputError
from conceptserve_runtime._decision import ClassTask, CorrectedBatch, Engine

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Change:
    """A sample whose label, or decision, differs."""

    sample: str
    truth: str
    old: str
    new: str


@dataclass(frozen=True)
class Both(Generic[_T]):
    """One figure, of each bundle."""

    old: _T
    new: _T


@dataclass(frozen=True)
class Differences:
    """Where two bundles disagree. Classes and concepts are matched by name."""

    samples: int
    old_accuracy: float
    new_accuracy: float
    changed: list[Change]
    #: On how many samples the bundles are on different sides of 0.5; only concepts with any.
    concept_flips: dict[str, int]
    added: list[str]
    removed: list[str]
    #: With every concept corrected; None without concept labels.
    corrected_accuracy: Both[float] | None
    decisions_changed: list[Change]
    decisions: Both[dict[str, DecisionFigures]]
    decisions_corrected: Both[dict[str, DecisionFigures]] | None
    referred: Both[float]
    subgroups: Both[dict[str, dict[str, GroupFigures]]]


@dataclass(frozen=True)
class _Answers:
    uncorrected: Decided
    corrected: Decided
    concepts: Floats


def compare_bundles(
    old: Path, new: Path, folder: Path, split: str, by: Sequence[str], encoding: str | None
) -> Differences:
    """Runs both bundles on the same samples, each with its own preprocessing."""
    engines = Engine(old), Engine(new)
    before, after = (engine.manifest for engine in engines)
    if before.feature_names != after.feature_names:
        raise InvalidInputError(
            f"{old} and {new} take different inputs.", reason="WRONG_INPUT_KIND"
        )
    data = _shared_samples(before, after, folder, split, encoding)
    columns = {name: data._subgroups(name) for name in by}
    first, second = (_answers(engine, data) for engine in engines)

    def both(figure: Callable[[_Answers], _T]) -> Both[_T]:
        return Both(figure(first), figure(second))

    flips = {
        name: int(((first.concepts[:, column] > 0.5) != (second.concepts[:, at] > 0.5)).sum())
        for name, at in after.concept_index.items()
        if (column := before.concept_index.get(name)) is not None
    }
    old_names, new_names = ({*each.classes, *each.concepts} for each in (before, after))
    has_concepts = not np.isnan(data.concepts).all()
    return Differences(
        samples=len(data),
        old_accuracy=_accuracy(first.uncorrected),
        new_accuracy=_accuracy(second.uncorrected),
        changed=_changes(data, split, both(lambda each: ClassTask.labels(each.uncorrected.probs))),
        concept_flips={name: count for name, count in flips.items() if count},
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
        corrected_accuracy=both(lambda each: _accuracy(each.corrected)) if has_concepts else None,
        decisions_changed=_changes(data, split, both(lambda each: each.uncorrected.decisions)),
        decisions=both(lambda each: decision_figures(each.uncorrected)),
        decisions_corrected=both(lambda each: decision_figures(each.corrected))
        if has_concepts
        else None,
        referred=both(lambda each: float(each.uncorrected.referred.mean())),
        subgroups=both(lambda each: subgroup_figures(each.uncorrected, columns, seed=0)),
    )


def _shared_samples(
    before: Manifest, after: Manifest, folder: Path, split: str, encoding: str | None
) -> LabelledData:
    """Reads the rows that are in `split` for both bundles, with the new one's concepts."""
    shared = {
        # A new version may know a class that the old one lacks, and the data may have it.
        "classes": tuple(dict.fromkeys([*after.classes, *before.classes])),
        "allow_missing": before.allow_missing and after.allow_missing,
    }

    def read(stable_splits: bool) -> LabelledData:
        model = after.model_copy(update=shared | {"stable_splits": stable_splits})
        return read_data_to_measure(folder, model, encoding).split(split)

    data = read(after.stable_splits)
    if before.stable_splits == after.stable_splits:
        return data
    rows = np.flatnonzero(np.isin(data._rows, read(before.stable_splits)._rows))
    if not len(rows):
        raise InvalidInputError(
            f"The bundles drew their splits differently, and no row is in the {split} split of "
            "both. Compare them with --split all, on data that neither was trained on.",
            reason="EMPTY_SPLIT",
        )
    if len(rows) < len(data):
        message = "The bundles drew their splits differently. They share %d of the %d %s rows."
        _log.warning(message, len(rows), len(data), split)
    return data.take(rows)


def _answers(engine: Engine, data: LabelledData) -> _Answers:
    schema, mode = engine.manifest, engine.mode(None)
    encoded = encode(engine, EvalSet("clean", data, reader_for(schema)))
    positions = np.array([data.schema.classes.index(name) for name in schema.classes])

    def in_shared_classes(decided: Decided) -> Decided:
        probs = np.zeros((len(data), len(data.schema.classes)), np.float32)
        probs[:, positions] = decided.probs
        decisions = positions[decided.decisions]
        return replace(decided, classes=data.schema.classes, probs=probs, decisions=decisions)

    encoded = replace(encoded, concepts=_truth_for(schema, data))
    nothing = np.zeros_like(encoded.concepts)
    return _Answers(
        in_shared_classes(decide(engine, encoded, mode)),
        in_shared_classes(decide(engine, encoded, mode, encoded.concepts)),
        np.concatenate(
            [
                engine.answer(
                    CorrectedBatch(part, nothing[rows], nothing[rows]), mode
                ).concept_probs
                for rows, part in chunks(encoded.encodings)
            ]
        ),
    )


def _truth_for(schema: Schema, data: LabelledData) -> Floats:
    """The data's concept labels in a bundle's order. What the bundle cannot be told is unknown."""
    truth = np.full((len(data), len(schema.concepts)), np.nan, np.float32)
    for name, at in schema.concept_index.items():
        if (column := data.schema.concept_index.get(name)) is not None:
            truth[:, at] = data.concepts[:, column]
    for group, columns in zip(schema.groups, schema.group_columns, strict=True):
        if group.exclusive:
            has_member = np.nansum(truth[:, columns], axis=1, keepdims=True) > 0
            truth[:, columns] = np.where(has_member, np.nan_to_num(truth[:, columns]), np.nan)
    return truth


def _accuracy(decided: Decided) -> float:
    return ClassTask.accuracy(decided.labels, decided.probs)


def _changes(data: LabelledData, split: str, answers: Both[Indices]) -> list[Change]:
    classes = data.schema.classes
    return [
        Change(
            str(data.images[at]) if data.images else f"{split} row {at + 1}",
            *(classes[each[at]] for each in (data.labels, answers.old, answers.new)),
        )
        for at in np.flatnonzero(answers.old != answers.new).tolist()
    ]
