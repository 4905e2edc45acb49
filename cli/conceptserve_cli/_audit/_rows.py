"""Turns final reviews into a `labels.csv`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import InvalidInputError, quoted
from ._images import Picture
from ._reviews import FinalReview


def labels_csv(
    reviews: Sequence[FinalReview], pictures: Mapping[str, Picture], base: Path
) -> bytes:
    """Paths are relative to `base`. An uncorrected concept is empty, which means unknown."""
    cells = [_own_cells(review, pictures.get(review.input_digest), base) for review in reviews]
    own = ["image", "frame", "label", "subject"]
    if not any(row["frame"] for row in cells):
        own.remove("frame")
    concepts = dict.fromkeys(name for review in reviews for name in review.certain)
    if clashes := [name for name in concepts if name.casefold() in own]:
        raise InvalidInputError(
            f"The concept {quoted(clashes[0])} cannot be exported: a labels.csv has a column of "
            "that name with another meaning.",
            reason="RESERVED_COLUMN",
        )
    rows = (
        [*(row[name] for name in own), *(review.certain.get(name, "") for name in concepts)]
        for row, review in zip(cells, reviews, strict=True)
    )
    return csv_bytes([[*own, *concepts], *rows])


def _own_cells(review: FinalReview, picture: Picture | None, base: Path) -> dict[str, str]:
    return {
        "image": _relative(picture.path, base) if picture else review.input_digest,
        "frame": picture.frame if picture else review.frame or "",
        "label": review.label,
        # One subject for all frames of a file keeps them in one split.
        "subject": review.case_id or (picture.file_digest if picture else review.input_digest),
    }


def _relative(path: Path, base: Path) -> str:
    text = Path(os.path.relpath(path, base)).as_posix()
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"The path {text!a} is not UTF-8, so a labels.csv cannot hold it. Rename the file.",
            reason="INVALID_PATH",
        ) from None
    return text
