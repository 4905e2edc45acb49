"""Turns discovered concepts into ordinary ones, by a table in which a person has named them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from conceptserve_dataio._columns import INPUT_COLUMNS, SPLITS, TEST, texts_of
from conceptserve_dataio._datasets import RESERVED
from conceptserve_dataio._labelling import write_copy
from conceptserve_dataio._tables import Table, csv_bytes, name_key, read_table, tidy_name
from conceptserve_runtime._bundle import DISCOVERED
from conceptserve_runtime._common import (
    InvalidInputError,
    PreconditionError,
    quoted,
    replace_file,
    require_new_folder,
)
from conceptserve_train import Run
from conceptserve_train._runs import WEIGHTS_FILE
from ._runs import concepts_of, read_for_run

_log = logging.getLogger(__name__)
NAMES_FILE = "names.csv"
_COLUMNS = ("concept", "name")
_DROPPED = ("", "-", "drop", "dropped")
# Between these probabilities a cell stays empty: the model does not know either.
_ABSENT, _PRESENT = 0.25, 0.75


def write_blank_names(run: Run) -> None:
    """Writes the table to fill in, unless this model's is there. An older one is set aside."""
    path = run.path / NAMES_FILE
    blank = csv_bytes([_COLUMNS, *((name, "") for name in run._record.task._discovered)])
    if path.exists() and path.read_bytes() != blank:
        if path.stat().st_mtime_ns >= (run.path / WEIGHTS_FILE).stat().st_mtime_ns:
            return
        aside = path.with_stem(f"names-{int(path.stat().st_mtime)}")
        _log.warning(
            "%s named the concepts of an earlier model. It is now %s.", path, path.rename(aside)
        )
    replace_file(path, blank)


def name_concepts(
    run: Run, folder: Path, names: Path, out: Path, encoding: str | None
) -> dict[str, list[str]]:
    """Writes the data with a model-labelled column for each name. Returns each name's concepts."""
    require_new_folder(out)
    if not (discovered := run._record.task._discovered):
        raise PreconditionError(
            f"{run.path} has no discovered concept to name. Train with --discover N.",
            reason="NOTHING_DISCOVERED",
        )
    data = read_for_run(run._record, folder, encoding)
    named = _read_names(names, discovered, data._table, encoding)
    cells: dict[str, dict[int, str]] = {name: {} for name in named}
    # Not the test rows: a model measured against its own labels would look perfect.
    for split in np.unique(data._splits[data._splits != TEST]):
        rows = data.split(SPLITS[split])
        probs = concepts_of(run, rows)
        for name, members in named.items():
            highest = probs[:, [data.schema.concept_index[each] for each in members]].amax(dim=1)
            for at, p in zip(rows._rows.tolist(), highest.tolist(), strict=True):
                cells[name][at] = "yes" if p > _PRESENT else "no" if p < _ABSENT else ""
    write_copy(data, out, cells)
    return named


def _read_names(
    path: Path, discovered: Sequence[str], labels: Table, encoding: str | None
) -> dict[str, list[str]]:
    table = read_table(path, _COLUMNS, None, encoding)
    concept, name = (table.require(each, "a table of names needs") for each in _COLUMNS)
    concept.require_filled("Say which concept this is, as in discovered_1.")
    named, spelt, seen = defaultdict(list), dict[str, str](), set()
    for row, text, given in zip(
        concept.row_numbers, texts_of(concept), texts_of(name), strict=True
    ):
        found = DISCOVERED + name_key(text).removeprefix(DISCOVERED[:-1]).lstrip("_ ")
        if found not in discovered:
            problem = f"the run has no {quoted(text)}, only {discovered[0]} to {discovered[-1]}."
            raise concept.error(problem, "UNKNOWN_CONCEPT", str(row))
        if found in seen:
            raise concept.error(f"{found} has an earlier row too.", "DUPLICATE_CONCEPT", str(row))
        seen.add(found)
        if (key := name_key(given)) in _DROPPED:
            continue
        is_taken = key in (*RESERVED, *INPUT_COLUMNS, "frame") or key.startswith(DISCOVERED)
        if is_taken or labels.find(given) or labels.find(key.partition("::")[0]):
            problem = f"{quoted(given)} already has a meaning in {labels.source}. Choose another."
            raise name.error(problem, "RESERVED_COLUMN", str(row))
        named[spelt.setdefault(key, tidy_name(given))].append(found)
    if not named:
        raise InvalidInputError(
            f"{path} names no concept. Fill in its column `name`.", reason="NO_NAMES"
        )
    return dict(named)
