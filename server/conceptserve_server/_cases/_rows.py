"""Between a case's values and the cells of its row."""

import json
import time
from typing import Any

import numpy as np

from conceptserve_server._models import ServedModel
from conceptserve_server._stores import AnsweredCase, Case, CaseModel, CaseStatus, Confirmation
from ._inputs import pack_input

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
    answer |= {name: getattr(outcome, name) for name in task.reply_fields}
    if outcome.confidence is not None:
        answer["confidence"] = outcome.confidence
    if outcome.truncated:
        answer["truncated"] = True
    form, content = pack_input(given)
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
        "certainty": task.sureness_of(outcome) - bool(reasons),
        "answer": _to_json(answer),
        "probabilities": probabilities.tobytes(),
        "input_form": form,
        "state": state,
        "input": content,
    }


def model_row(model: ServedModel) -> Row:
    """Makes the row that describes a bundle."""
    fields = model.manifest.model_dump(include=CaseModel.model_fields.keys() - {"origins"})
    described = CaseModel(**fields, model_id=model.model_id)
    # A model of the first revision keeps to that revision's fields.
    text = described.model_dump_json(exclude_defaults=True)
    return {"digest": model.manifest.digest, "description": text}


def needs_second_revision(model: ServedModel) -> bool:
    """Whether a release that knows only the first revision would misread this model's cases."""
    manifest = model.manifest
    is_plain_input = model.engine.input.name == ("features" if manifest.feature_names else "image")
    return manifest.task != "class" or bool(manifest.measured) or not is_plain_input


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
    corrections, class_probs = answer.pop("corrections"), probabilities[: len(model.classes)]
    confidence = answer.pop("confidence", float(class_probs.max()))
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
        confidence=confidence,
        class_probs=class_probs,
        concept_probs=probabilities[len(model.classes) :],
        corrections=corrections,
        confirmations=confirmations,
        standing=row.standing,
    )
