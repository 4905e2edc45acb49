"""Answers for many inputs in batches, so that a bad one costs only its own row."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

from conceptserve_runtime._common import ConceptError, OutOfRangeError
from conceptserve_runtime._inputs import Prepared
from ._records import answer_record, error_record

_log = logging.getLogger(__name__)
_BATCH_SIZE = 32


def answer_in_batches(
    rows: Sequence[dict[str, Any]],
    prepare: Callable[[dict[str, Any]], Prepared],
    answer: Callable[[list[Prepared]], Sequence[object]],
) -> list[dict[str, Any]]:
    """Returns each row's record. What is wrong for every row, such as a correction, is raised."""
    records: dict[int, dict[str, Any]] = {}

    def run(batch: dict[int, Prepared]) -> None:
        try:
            answers = answer(list(batch.values()))
            records.update(zip(batch, map(answer_record, answers), strict=True))
        except OutOfRangeError as error:
            for at, prepared in batch.items():
                if len(batch) > 1:
                    run({at: prepared})
                else:
                    records[at] = error_record(error.message)

    for start in range(0, len(rows), _BATCH_SIZE):
        batch = {}
        for at, row in enumerate(rows[start : start + _BATCH_SIZE], start):
            try:
                batch[at] = prepare(row)
            except ConceptError as error:
                records[at] = error_record(error.message)
        if batch:
            run(batch)
    ordered = [records[at] for at in range(len(rows))]
    if errors := [record["error"] for record in ordered if "error" in record]:
        message = "%d of %d inputs failed; see the column `error`. The first: %s"
        _log.warning(message, len(errors), len(rows), errors[0])
    return ordered
