"""Turns an audit log's records into training rows."""

import csv
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from conceptserve_runtime._errors import InvalidInputError, quoted
from conceptserve_server._audit_file import Record


def final_reviews(records: Iterable[Record], model: str | None) -> list[Record]:
    """For each input of each case, the last record that says what is corrected, if anything is."""
    case_ids: dict[str, str] = {}
    latest: dict[str, Record] = {}
    models = set()
    for record in records:
        if record["event"] not in ("predict", "intervene", "remember"):
            continue
        models.add(record["model"])
        if model not in (None, record["model"]):
            continue
        if record["case_id"]:
            case_ids[record["prediction_id"]] = record["case_id"]
        # Looking at an input again takes no correction back.
        if record["event"] != "predict" or record["corrections"]:
            latest[record["prediction_id"]] = record
    if model not in models and (model or len(models) > 1):
        raise InvalidInputError(
            f"The log's models are {quoted(sorted(models), 600)}. Choose one with --model.",
            reason="MODEL_REQUIRED",
        )
    cases = {}
    for record in sorted(latest.values(), key=lambda each: each["number"]):
        case_id = case_ids.get(record["prediction_id"], "")
        cases[case_id, record["input_digest"]] = record | {"case_id": case_id}
    return [record for record in cases.values() if record["certain"]]


def training_rows(
    reviews: Sequence[Record], images: Path | None, base: Path
) -> tuple[list[dict[str, str]], int]:
    """The rows, with paths relative to `base`, and how many have no file among `images`."""
    files: dict[str, str] = {}
    for path in sorted(filter(Path.is_file, images.rglob("*"))) if images else ():
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        files.setdefault(digest, Path(os.path.relpath(path, base)).as_posix())
    rows = [
        {
            "image": files.get(review["input_digest"], review["input_digest"]),
            "label": review["label_after"],
            "subject": review["case_id"] or review["input_digest"],
            **review["certain"],
        }
        for review in reviews
    ]
    return rows, sum(review["input_digest"] not in files for review in reviews)


def write_rows(rows: Sequence[dict[str, str]], file: TextIO) -> None:
    """A concept that a case leaves uncorrected is empty, which training reads as unknown."""
    columns = dict.fromkeys(["image", "label", "subject", *(name for row in rows for name in row)])
    writer = csv.DictWriter(file, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
