"""The work behind `conceptserve diff`: both bundles' answers, as a server would give them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData, read_data_for
from conceptserve_runtime._common import Floats, InvalidInputError
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import Prepared

_BATCH_SIZE = 32


@dataclass(frozen=True)
class Change:
    """A sample whose label differs."""

    sample: str
    truth: str
    old: str
    new: str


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


def compare_bundles(
    old: Path, new: Path, folder: Path, split: str, encoding: str | None
) -> Differences:
    """Runs both bundles on the same samples, each with its own preprocessing."""
    engines = Engine(old), Engine(new)
    before, after = (engine.manifest for engine in engines)
    if before.feature_names != after.feature_names:
        raise InvalidInputError(
            f"{old} and {new} take different inputs.", reason="WRONG_INPUT_KIND"
        )
    # A new version may know a class that the old one lacks, and the data may have it.
    classes = tuple(dict.fromkeys([*after.classes, *before.classes]))
    schema = type(after).model_validate(after.model_dump() | {"classes": classes})
    allow_missing = before.allow_missing and after.allow_missing
    data = read_data_for(
        folder, schema, after.feature_names, encoding=encoding, allow_missing=allow_missing
    ).split(split)
    (old_labels, old_probs), (new_labels, new_probs) = (_answers(each, data) for each in engines)
    truths = [classes[label] for label in data.labels]
    samples = [*map(str, data.images)] or [f"{split} row {n + 1}" for n in range(len(data))]
    rows = list(map(Change, samples, truths, old_labels, new_labels))
    flips = {
        name: int(((old_probs[:, column] > 0.5) != (new_probs[:, at] > 0.5)).sum())
        for name, at in after.concept_index.items()
        if (column := before.concept_index.get(name)) is not None
    }
    old_names, new_names = ({*each.classes, *each.concepts} for each in (before, after))
    return Differences(
        samples=len(rows),
        old_accuracy=sum(row.old == row.truth for row in rows) / len(rows),
        new_accuracy=sum(row.new == row.truth for row in rows) / len(rows),
        changed=[row for row in rows if row.old != row.new],
        concept_flips={name: count for name, count in flips.items() if count},
        added=sorted(new_names - old_names),
        removed=sorted(old_names - new_names),
    )


def _answers(engine: Engine, data: LabelledData) -> tuple[list[str], Floats]:
    outcomes = []
    for inputs in data.input_batches(engine.manifest.preprocessing, _BATCH_SIZE):
        encoded = engine.encode([Prepared(each, "") for each in inputs])
        outcomes += engine.decide([engine.review(each) for each in encoded])
    labels = [engine.manifest.classes[each.label_index] for each in outcomes]
    return labels, np.array([each.concept_probs for each in outcomes])
