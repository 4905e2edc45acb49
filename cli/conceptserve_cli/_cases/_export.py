"""Writes a store's confirmed cases as a data folder."""

import secrets
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from conceptserve_cli._common import number_cell
from conceptserve_dataio._datasets import CASES_FILE
from conceptserve_dataio._tables import csv_bytes
from conceptserve_runtime._common import (
    InvalidInputError,
    NotFoundError,
    quoted,
    require_new_folder,
    suggestion,
)
from conceptserve_server._cases import Database, confirmed_cases, confirmed_models
from conceptserve_server._queues import SentInput
from conceptserve_server._stores import Case, CaseModel, Confirmation
from ._cells import FeatureTable, concept_cells
from ._files import save_graph, save_picture, save_signal

_RESERVED = {"image", "frame", "label", "subject", "split"}
_INPUTS = ("image", "text", "signal", "graph")

Cells = dict[str, str]


class Exported(NamedTuple):
    """What was written."""

    model: str
    cases: int
    disputed: int
    #: What `train` has to be told of its inputs, and of its labels and concepts.
    input_flags: list[str]
    label_flags: list[str]


def export_cases(database: Database, model: str | None, out: Path) -> Exported:
    """Writes a new folder, which appears whole or not at all."""
    require_new_folder(out, "Give --out a new folder: each export has every confirmed case.")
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


def _write(model: str, cases: Iterable[tuple[Case, SentInput]], folder: Path) -> Exported:
    own, concepts, origins = list[Cells](), list[Cells](), list[Cells]()
    features, kinds = FeatureTable(), set[str]()
    for case, given in cases:
        confirmation, cells = case.confirmations[case.standing - 1], _input_cells(given, folder)
        label, schema = confirmation.label, case.model
        if given.features is not None:
            features.add(schema.feature_names, given.features)
        kinds.add(_kind_of(given, schema))
        if len(kinds) > 1:
            raise InvalidInputError(
                f"Some versions of {model!r} {min(kinds)}, and others {max(kinds)}. "
                "No table holds both."
            )
        # Frames of one file, and a patient's inputs, stay in one split.
        subject = case.case_id.strip() or Path(cells.get("image", case.key)).stem
        label = number_cell(float(label)) if schema.task == "number" else label
        own.append(cells | {"label": label, "subject": subject})
        concepts.append(concept_cells(case.model, confirmation.stated))
        origins.append(_origin(case, confirmation))
    if not own:
        raise _nothing_confirmed()
    inputs = features.cells() or [{} for _ in own]
    reserved = _RESERVED | own[0].keys()
    others = [*_columns(inputs), *_columns(concepts)]
    if clashes := [
        name for name in others if name.casefold() in reserved or others.count(name) > 1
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
    column, names = next((name for name in _INPUTS if name in own[0]), ""), _columns(inputs)
    input_flags = ["--input", column] if column and (names or column != "image") else []
    input_flags += ["--features", ",".join(names)] if names else []
    return Exported(model, len(own), disputed, input_flags, _label_flags(schema))


def _input_cells(given: SentInput, folder: Path) -> Cells:
    cells = {}
    if given.image is not None:
        cells["image"] = save_picture(given.image, folder)
    if given.frame is not None:
        cells["frame"] = str(given.frame)
    if given.text is not None:
        cells["text"] = given.text
    if given.signal is not None:
        cells["signal"] = save_signal(given.signal, folder)
    if given.graph is not None:
        cells["graph"] = save_graph(given.graph, folder)
    return cells


def _kind_of(given: SentInput, schema: CaseModel) -> str:
    """What all the cases of one table must share, in words. A grade's label is a class."""
    inputs = [f"{name}s" for name in _INPUTS if getattr(given, name) is not None]
    took = " with ".join(inputs + ["rows"] * (given.features is not None))
    task = "" if schema.task in ("class", "grade") else f" for the task {schema.task}"
    return f"took {took}{task}"


def _label_flags(schema: CaseModel) -> list[str]:
    flags = ["--task", schema.task] if schema.task != "class" else []
    flags += ["--grades", ",".join(schema.classes)] if schema.task == "grade" else []
    return flags + (["--measured", ",".join(schema.measured)] if schema.measured else [])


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
