"""Compares two bundles' answers, as a server would give them."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
from conceptserve_runtime._common import Floats, InvalidInputError
from conceptserve_runtime._decision import TASKS, CorrectedBatch, Engine, Labels, Task, task_of
from conceptserve_runtime._inputs import input_column

_log = logging.getLogger(__name__)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Change:
    """A sample whose label, or decision, differs."""

    sample: str
    truth: str
    old: str
    new: str
    #: 1 if the new one is now right, or for a number nearer; -1 the other way; else 0.
    gain: int = 0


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
    #: The new bundle's task, which says what the accuracies are: see `Evaluation.metric`.
    task: str = "class"
    #: How far apart the bundles' estimates of each measured concept are on average, in its unit.
    measured_moves: dict[str, float] = field(default_factory=dict)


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
    if len({(input_column(each), each.feature_names) for each in (before, after)}) > 1:
        raise InvalidInputError(
            f"{old} and {new} take different inputs.", reason="WRONG_INPUT_KIND"
        )
    if before.task != after.task and not all(engine.task.has_one_class for engine in engines):
        raise InvalidInputError(
            f"{old} has the task {before.task} and {new} the task {after.task}, so their answers "
            "cannot be compared.",
            reason="WRONG_TASK",
        )
    data = _shared_samples(before, after, folder, split, encoding)
    columns = {name: data._subgroups(name) for name in by}
    first, second = (_answers(engine, data) for engine in engines)

    def both(figure: Callable[[_Answers], _T]) -> Both[_T]:
        return Both(figure(first), figure(second))

    flips, moves, task = {}, {}, second.uncorrected.task
    for name, (column, at) in _shared_concepts(before, after).items():
        was, now = first.concepts[:, column], second.concepts[:, at]
        if name in after.measured:
            moves[name] = float(np.abs(now - was).mean())
        else:
            flips[name] = int(((was > 0.5) != (now > 0.5)).sum())
    old_names, new_names = (
        {*(each.classes if task.is_discrete else ()), *each.concepts} for each in (before, after)
    )
    has_concepts = not np.isnan(data.concepts).all()
    return Differences(
        samples=len(data),
        old_accuracy=_accuracy(first.uncorrected),
        new_accuracy=_accuracy(second.uncorrected),
        changed=_changes(task, data, split, both(lambda each: _labels(each.uncorrected))),
        concept_flips={name: count for name, count in flips.items() if count},
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
        corrected_accuracy=both(lambda each: _accuracy(each.corrected)) if has_concepts else None,
        decisions_changed=_changes(
            task, data, split, both(lambda each: each.uncorrected.decisions)
        ),
        decisions=both(lambda each: decision_figures(each.uncorrected)),
        decisions_corrected=both(lambda each: decision_figures(each.corrected))
        if has_concepts
        else None,
        referred=both(lambda each: float(each.uncorrected.referred.mean())),
        subgroups=both(lambda each: subgroup_figures(each.uncorrected, columns, seed=0)),
        task=task.name,
        measured_moves=moves,
    )


def _shared_samples(
    before: Manifest, after: Manifest, folder: Path, split: str, encoding: str | None
) -> LabelledData:
    """Reads the rows that are in `split` for both bundles, with the new one's concepts."""
    others = before.classes if task_of(after).is_discrete else ()
    shared = {
        # A new version may know a class that the old one lacks, and the data may have it.
        "classes": tuple(dict.fromkeys([*after.classes, *others])),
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
    encoded = replace(encoded, concepts=schema.levels(_truth_for(schema, data)))
    own = decide(engine, encoded, mode), decide(engine, encoded, mode, encoded.concepts)
    task = engine.task
    if task.is_discrete:  # With the bundle's own thresholds. A class that it lacks is never given.
        task = TASKS[data.schema.task](data.schema.classes, schema.thresholds)
    # From the bundle's classes to the shared ones.
    positions = np.array([task.classes.index(name) for name in schema.classes])

    def in_shared_classes(decided: Decided) -> Decided:
        probs = np.zeros((len(data), len(task.classes)), np.float32)
        probs[:, positions] = decided.probs
        return replace(decided, task=task, probs=probs, decisions=task.decisions(probs))

    uncorrected, corrected = map(in_shared_classes, own)
    nothing = np.zeros_like(encoded.concepts)
    concepts = [
        engine.answer(CorrectedBatch(part, nothing[rows], nothing[rows]), mode).concept_probs
        for rows, part in chunks(encoded.encodings)
    ]
    amounts = schema.amounts(np.concatenate(concepts))
    return _Answers(uncorrected, corrected, amounts)


def _shared_concepts(one: Schema, other: Schema) -> dict[str, tuple[int, int]]:
    """The columns of each concept that both have, and that both or neither measure."""
    return {
        name: (one.concept_index[name], at)
        for name, at in other.concept_index.items()
        if name in one.concept_index and (name in one.measured) == (name in other.measured)
    }


def _truth_for(schema: Schema, data: LabelledData) -> Floats:
    """The data's concept labels in a bundle's order. What the bundle cannot be told is unknown."""
    truth = np.full((len(data), len(schema.concepts)), np.nan, np.float32)
    for column, at in _shared_concepts(data.schema, schema).values():
        truth[:, at] = data.concepts[:, column]
    for group, columns in zip(schema.groups, schema.group_columns, strict=True):
        if group.exclusive:
            has_member = np.nansum(truth[:, columns], axis=1, keepdims=True) > 0
            truth[:, columns] = np.where(has_member, np.nan_to_num(truth[:, columns]), np.nan)
    return truth


def _labels(decided: Decided) -> Labels:
    return decided.task.labels(decided.probs)


def _accuracy(decided: Decided) -> float:
    return decided.task.accuracy(decided.labels, decided.probs)


def _changes(task: Task, data: LabelledData, split: str, answers: Both[Labels]) -> list[Change]:
    gains = np.sign(task.marks(data.labels, answers.new) - task.marks(data.labels, answers.old))
    changes = []
    for at, labels in enumerate(zip(data.labels, answers.old, answers.new, strict=True)):
        truth, old, new = map(task.text_of, labels)
        if not task.agree(old, new):
            sample = str(data._sources[at]) if data.input else f"{split} row {at + 1}"
            changes.append(Change(sample, truth, old, new, int(gains[at])))
    return changes
