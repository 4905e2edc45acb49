"""The page that shows what each discovered concept responds to, for a person to name it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conceptserve_dataio import LabelledData
from conceptserve_dataio._columns import TRAIN, feature_columns, possible_concepts, texts_of
from conceptserve_dataio._datasets import RESERVED
from conceptserve_dataio._tables import name_key
from conceptserve_evaluate._measures import concept_aucs
from conceptserve_evaluate._pages import render, thumbnail
from conceptserve_runtime._common import Floats, replace_file
from conceptserve_runtime._decision import task_of
from conceptserve_train import Run
from conceptserve_train._data import folder_samples
from ._names import NAMES_FILE, write_blank_names
from ._places import Box, places_of
from ._runs import concepts_of, read_for_run

EXAMPLES_FILE = "concepts.html"
_STRONGEST, _WEAKEST = 8, 4
# With fewer validation rows than this, some training rows are shown instead.
_ENOUGH_ROWS, _MOST_ROWS = 200, 2000
_CLASSES_SHOWN, _FEATURES_SHOWN, _CHARACTERS_SHOWN = 5, 12, 300
_LEAST_LABELS = 5


@dataclass(frozen=True)
class _Example:
    caption: str
    text: str
    picture: str | None
    box: Box | None


@dataclass(frozen=True)
class _Concept:
    name: str
    share: float
    #: The classes in which it is commonest, with its share there.
    classes: list[tuple[str, float]]
    #: The labelled concept that it follows most closely, with that AUC.
    nearest: tuple[str, float] | None
    strongest: list[_Example]
    weakest: list[_Example]


def write_examples(run: Run, folder: Path) -> dict[str, tuple[str, float]]:
    """Writes the page and the table of names into the run. Returns each concept's nearest label."""
    whole = read_for_run(run._record, folder)
    data = whole.split("val")
    if len(data) < _ENOUGH_ROWS:
        rows = np.random.default_rng(0).permutation(np.flatnonzero(whole._splits == TRAIN))
        data = whole.take(np.sort(rows[:_MOST_ROWS]))
    probs, labelled = concepts_of(run, data).numpy(), _labelled_concepts(data)
    concepts = [
        _described(run, data, name, probs[:, data.schema.concept_index[name]], labelled)
        for name in data.schema._discovered
    ]
    page = render(
        Path(__file__).with_name("examples.html"),
        run=run.path.resolve().name,
        report=run.metrics.get("without_labels"),
        concepts=concepts,
        names_file=NAMES_FILE,
    )
    replace_file(run.path / EXAMPLES_FILE, page.encode(errors="replace"))
    write_blank_names(run)
    return {concept.name: concept.nearest for concept in concepts if concept.nearest}


def _labelled_concepts(data: LabelledData) -> LabelledData | None:
    """The same rows with the table's own concepts, if it has any."""
    inputs = feature_columns(data._table, data.feature_names)
    others = (c for c in data._table.columns if name_key(c.name) not in (*RESERVED, data.input))
    names = possible_concepts(column for column in others if column not in inputs)
    return data._with_unsupervised(names, "discovery") if names else None


def _described(
    run: Run, data: LabelledData, name: str, probs: Floats, labelled: LabelledData | None
) -> _Concept:
    order, present, task = np.argsort(-probs).tolist(), probs > 0.5, task_of(data.schema)
    members = task.targets(data.labels)
    shares = present @ members / np.where(members.any(axis=0), members.sum(axis=0), np.inf)
    commonest = np.argsort(-shares)[:_CLASSES_SHOWN]
    strongest, weakest = data.take(order[:_STRONGEST]), data.take(order[::-1][:_WEAKEST])
    boxes = places_of(run, strongest, data.schema.concept_index[name])
    return _Concept(
        name,
        float(present.mean()),
        [(data.schema.classes[at], float(shares[at])) for at in commonest],
        _nearest(labelled, probs) if labelled else None,
        _examples(run, strongest, boxes),
        _examples(run, weakest, [None] * len(weakest)),
    )


def _nearest(labelled: LabelledData, probs: Floats) -> tuple[str, float] | None:
    truth = labelled.concepts
    enough = np.minimum((truth == 1).sum(axis=0), (truth == 0).sum(axis=0)) >= _LEAST_LABELS
    if not enough.any():
        return None
    aucs = np.array(concept_aucs(truth, np.broadcast_to(probs[:, None], truth.shape)))
    at = int(np.where(enough, np.abs(aucs - 0.5), -1).argmax())
    name, auc = labelled.schema.concepts[at], float(aucs[at])
    return (name, auc) if auc >= 0.5 else (f"not {name}", 1 - auc)


def _examples(run: Run, data: LabelledData, boxes: Sequence[Box | None]) -> list[_Example]:
    table, samples = data._table, folder_samples(data, run._input)
    labels = texts_of(table.find("label"))
    columns = {
        c.name: texts_of(c) for c in feature_columns(table, data.feature_names)[:_FEATURES_SHOWN]
    }
    examples = []
    for at, row in enumerate(data._rows.tolist()):
        files = data._files
        where = files[at].name if files else f"row {table.columns[0].row_numbers[row]}"
        parts = [text[:_CHARACTERS_SHOWN] for text in data.texts[at : at + 1]]
        parts += [f"{name} {cells[row] or '?'}" for name, cells in columns.items()]
        picture = thumbnail(samples.read(at).astype(np.uint8)) if data.images else None
        examples.append(_Example(f"{labels[row]}, {where}", "; ".join(parts), picture, boxes[at]))
    return examples
