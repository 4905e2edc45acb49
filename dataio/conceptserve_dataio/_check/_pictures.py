"""Problems of the image files."""

import hashlib
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conceptserve_dataio._columns import is_frame, locate, read_picture, texts_of
from conceptserve_dataio._datasets import MOST_THREADS
from conceptserve_dataio._tables import Column, Table
from conceptserve_runtime._bundle import LATEST_EDITION, Preprocessing
from conceptserve_runtime._common import ConceptError, quoted, read_file, track, usable_cpus
from ._problem import Problem, list_rows
from ._splits import Splits, positions_by, rows, spread

_SMALL = Preprocessing(height=32, width=32, edition=LATEST_EDITION)

_Picture = tuple[Path, int | None]


def check_pictures(table: Table, column: Column, splits: Splits) -> Iterator[Problem]:
    """Decodes each picture once. A copy under another name counts as the same picture."""
    names, paths = texts_of(column), locate(column)
    frames = texts_of(table.find("frame")) or [""] * len(table)
    pictures: list[_Picture | None] = [
        (paths[code], int(frame) if is_frame(frame) else None)
        if name and "\0" not in name
        else None
        for name, code, frame in zip(names, column.codes.tolist(), frames, strict=True)
    ]
    distinct = positions_by(pictures)
    with ThreadPoolExecutor(min(usable_cpus(), MOST_THREADS)) as pool:
        examined = pool.map(_examine, filter(None, dict.fromkeys(pictures)))
        outcomes = dict(zip(distinct, track(examined, "Images", len(distinct)), strict=True))

    identities: dict[Hashable, Hashable] = {}
    for picture, outcome in outcomes.items():
        identities[picture] = picture if isinstance(outcome, ConceptError) else outcome
        if isinstance(outcome, ConceptError):
            numbers = rows(table, distinct[picture])
            message = f"{table.source}, {list_rows(numbers)}: {outcome.message}"
            yield Problem(outcome.reason, message, column.name, numbers)

    labels = texts_of(table.find("label"))
    for positions in positions_by(map(identities.get, pictures)).values():
        same = " and ".join(dict.fromkeys(quoted(names[at], limit=200) for at in positions))
        numbers = rows(table, positions)
        if where := spread(table, positions, splits):
            message = f"One image, {same}, is in more than one split: {where}."
            yield Problem("IMAGE_IN_TWO_SPLITS", message, column.name, numbers)
        if labels and len(classes := sorted({labels[at] for at in positions} - {""})) > 1:
            message = f"One image, {same}, has the labels {quoted(classes)} ({list_rows(numbers)})."
            yield Problem("IMAGE_WITH_TWO_LABELS", message, column.name, numbers)


def _examine(picture: _Picture) -> Hashable | ConceptError:
    path, frame = picture
    try:
        read_picture(path, frame, _SMALL)
        return hashlib.sha256(read_file(path)).digest(), frame or 0
    except ConceptError as error:
        return error.with_traceback(None)  # Or each would keep its file in memory.
