"""Writes a store's confirmed cases as a data folder."""

import secrets
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from conceptserve_dataio._datasets import CASES_FILE
from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import InvalidInputError, NotFoundError, quoted, suggestion
from conceptserve_server._cases import Database, confirmed_cases, confirmed_models
from conceptserve_server._stores import Case, CaseInput, Confirmation
from ._cells import FeatureTable, concept_cells, save_picture

_RESERVED = {"image", "frame", "label", "subject", "split"}

Cells = dict[str, str]


class Exported(NamedTuple):
    """What was written."""

    model: str
    cases: int
    disputed: int
    #: The columns that are a table model's inputs.
    features: list[str]


def export_cases(database: Database, model: str | None, out: Path) -> Exported:
    """Writes a new folder, which appears whole or not at all."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InvalidInputError(
            f"{out} already exists. Give --out a new folder: each export has every confirmed case.",
            reason="OUTPUT_EXISTS",
        )
    model, out = _choose(model, confirmed_models(database)), out.resolve()
    staged = out.with_name(f".{out.name}.{secrets.token_hex(4)}.partial")
    staged.mkdir(parents=True)
    try:
        exported = _write(model, confirmed_cases(database, model), staged)
        if out.exists():
            out.rmdir()
        staged.rename(out)
    finally:
        shutil.rmtree(staged, ignore_errors=True)
    return exported


def _choose(asked: str | None, models: list[str]) -> str:
    listing = f"The store has confirmed cases of {quoted(models, 600)}."
    if not models:
        raise _nothing_confirmed()
    if asked and asked not in models:
        hint = suggestion(asked, models, listing)
        message = f"No case of {quoted(asked)} is confirmed. {hint}"
        raise NotFoundError(message, reason="MODEL_NOT_FOUND")
    if not asked and len(models) > 1:
        raise InvalidInputError(f"{listing} Choose one with --model.", reason="MODEL_REQUIRED")
    return asked or models[0]


def _write(model: str, cases: Iterable[tuple[Case, CaseInput]], folder: Path) -> Exported:
    own, concepts, origins = list[Cells](), list[Cells](), list[Cells]()
    features = FeatureTable()
    for case, given in cases:
        confirmation, cells = case.confirmations[case.standing - 1], {}
        if given.image is None:
            features.add(case.model.feature_names, given.features or ())
        else:
            cells["image"] = save_picture(given.image, folder)
        if given.frame is not None:
            cells["frame"] = str(given.frame)
        # Frames of one file, and a patient's inputs, stay in one split.
        subject = case.case_id.strip() or Path(cells.get("image", case.key)).stem
        own.append(cells | {"label": confirmation.label, "subject": subject})
        concepts.append(concept_cells(case.model, confirmation.stated))
        origins.append(_origin(case, confirmation))
    if not own:
        raise _nothing_confirmed()
    inputs = features.cells() or [{} for _ in own]
    if len(inputs) != len(own):
        raise InvalidInputError(
            f"Some versions of {model!r} took images and others rows. No table holds both."
        )
    others = [*_columns(inputs), *_columns(concepts)]
    if clashes := [
        name for name in others if name.casefold() in _RESERVED or others.count(name) > 1
    ]:
        raise InvalidInputError(
            f"{quoted(clashes[0])} cannot be exported: labels.csv has a column of that name with "
            "another meaning.",
            reason="RESERVED_COLUMN",
        )
    rows = [
        first | second | third for first, second, third in zip(own, inputs, concepts, strict=True)
    ]
    _write_table(folder / "labels.csv", [*_columns(own), *others], rows)
    # In a file of their own, since further columns of labels.csv would be read as concepts.
    _write_table(folder / CASES_FILE, _columns(origins), origins)
    disputed = sum(origin["status"] == "disputed" for origin in origins)
    return Exported(model, len(own), disputed, _columns(inputs))


def _origin(case: Case, confirmation: Confirmation) -> Cells:
    confirmed = datetime.fromtimestamp(confirmation.created / 1e6, UTC)
    return {
        "key": case.key,
        "case_id": case.case_id,
        "input_digest": case.input_digest,
        "version": case.answer["version"],
        "decision": case.answer["decision"],
        "label": confirmation.label,
        "reviewer": confirmation.reviewer,
        "confirmed": confirmed.isoformat(timespec="seconds"),
        "status": case.status.name.lower(),
    }


def _columns(rows: Iterable[Cells]) -> list[str]:
    return list({name: None for row in rows for name in row})


def _write_table(path: Path, columns: list[str], rows: Iterable[Cells]) -> None:
    path.write_bytes(csv_bytes([columns, *([row.get(c, "") for c in columns] for row in rows)]))


def _nothing_confirmed() -> NotFoundError:
    return NotFoundError("The store has no confirmed case to export.", reason="CASE_NOT_FOUND")
