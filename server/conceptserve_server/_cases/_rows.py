"""Between a case's values and the cells of its row."""

import json
import math
import time
from typing import Any

import numpy as np

from conceptserve_runtime._inputs import RawPixels
from conceptserve_server._models import ServedModel
from conceptserve_server._stores import (
    AnsweredCase,
    Case,
    CaseInput,
    CaseModel,
    CaseStatus,
    Confirmation,
)

Row = dict[str, Any]

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def now() -> int:
    """Returns the time as the store keeps it."""
    return time.time_ns() // 1000


def case_row(case: AnsweredCase) -> Row:
    """Makes the row of an input that has just been answered."""
    key, caller, model, given, encoded, state, corrections, outcome = case
    task, reasons, moment = model.engine.task, outcome.refer_reasons, now()
    answer = {
        "version": model.version,
        "prediction_id": encoded.prediction_id,
        "label": task.label(outcome),
        "decision": task.decision(outcome),
        "refer_reasons": reasons,
        "out_of_range": outcome.out_of_range,
        "missing": outcome.missing,
        "mode": outcome.mode.value,
        "trust": outcome.trust,
        "shift_score": outcome.shift_score,
        "shifted": outcome.shifted,
        "overruled": outcome.overruled,
        "corrections": dict(corrections),
    }
    form, content = _pack_input(given)
    probabilities = np.concatenate((outcome.class_probs, outcome.concept_probs), dtype="<f4")
    return {
        "key": key,
        "case_id": encoded.case_id,
        "model": model.name,
        "input_digest": encoded.input_digest,
        "created": moment,
        "status": CaseStatus.OPEN.value,
        "standing": 0,
        "updated": moment,
        "caller": caller,
        "model_digest": model.manifest.digest,
        "certainty": outcome.class_probs.item(outcome.decision_index) - bool(reasons),
        "answer": _to_json(answer),
        "probabilities": probabilities.tobytes(),
        "input_form": form,
        "state": state,
        "input": content,
    }


def model_row(model: ServedModel) -> Row:
    """Makes the row that describes a bundle."""
    fields = model.manifest.model_dump(include=set(CaseModel.model_fields))
    described = CaseModel(**fields, model_id=model.model_id)
    return {"digest": model.manifest.digest, "description": described.model_dump_json()}


def confirmation_row(key: str, number: int, confirmation: Confirmation) -> Row:
    """Makes the row of a case's next confirmation."""
    texts = {name: _to_json(getattr(confirmation, name)) for name in ("corrections", "stated")}
    return vars(confirmation) | texts | {"key": key, "number": number}


def read_confirmation(row: Any) -> Confirmation:
    """Reads a confirmation's row."""
    corrections, stated = json.loads(row.corrections), json.loads(row.stated)
    return Confirmation(row.label, corrections, stated, row.reviewer, row.created, row.number)


def read_case(row: Any, model: CaseModel, confirmations: list[Confirmation]) -> Case:
    """Reads a case's row."""
    answer, probabilities = json.loads(row.answer), np.frombuffer(row.probabilities, "<f4")
    corrections = answer.pop("corrections")
    return Case(
        key=row.key,
        case_id=row.case_id,
        input_digest=row.input_digest,
        caller=row.caller,
        created=row.created,
        status=CaseStatus(row.status),
        model=model,
        model_digest=row.model_digest,
        answer=answer | {"model": row.model, "model_id": model.model_id},
        class_probs=probabilities[: len(model.classes)],
        concept_probs=probabilities[len(model.classes) :],
        corrections=corrections,
        confirmations=confirmations,
        standing=row.standing,
    )


def _pack_input(given: CaseInput) -> tuple[str, bytes]:
    """The form is "file [FRAME]", "pixels HEIGHT WIDTH CHANNELS DTYPE" or "features"."""
    image, features, frame = given
    if isinstance(image, RawPixels):
        return "pixels {} {} {} {}".format(*image[:4]), image.data
    if image is not None:
        return "file" if frame is None else f"file {frame}", image
    # JSON has no NaN. Both mean that the value is missing.
    row = [(n, None if type(v) is float and math.isnan(v) else v) for n, v in features or ()]
    return "features", _to_json(row).encode()


def read_input(form: str, content: bytes) -> CaseInput:
    """Reads the two cells of an input."""
    match form.split():
        case ["pixels", height, width, channels, dtype]:
            pixels = RawPixels(int(height), int(width), int(channels), dtype, content)
            return CaseInput(pixels, None, None)
        case ["file", *frame]:
            return CaseInput(content, None, int(frame[0]) if frame else None)
    return CaseInput(None, list(map(tuple, json.loads(content))), None)
