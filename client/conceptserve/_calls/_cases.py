"""Builds the calls of the case store, and reads its cases."""

from collections.abc import Iterable
from datetime import UTC

from conceptserve._results import Case, Confirmation, Prediction
from conceptserve.v1 import concept_service_pb2 as pb
from ._calls import Call, ModelNames, PredictionReader, Previous, read_corrections
from ._requests import Values, add_corrections, enum_number, state_of, valid_text

_STATUSES = {n: name.rpartition("_")[2].lower() for name, n in pb.CaseStatus.items() if n}
#: A class, a number, or all the classes that apply.
Label = str | float | Iterable[str]


def confirm_call(
    previous: Previous | Case, label: Label | None, corrections: Values | None, replaces: int
) -> Call[Case]:
    """Builds a ConfirmCase call. What is not given is taken from the prediction."""
    request = pb.ConfirmCaseRequest(replaces=replaces)
    if isinstance(previous, Case):
        request.key, previous = previous.key, previous.prediction
    else:
        request.state = state_of(previous)
    if isinstance(previous, Prediction):
        label = previous.decision if label is None else label
        corrections = previous.corrections if corrections is None else corrections
    # An array of no axes is a number, though it has `__iter__`.
    is_scalar = getattr(label, "ndim", None) == 0
    if isinstance(label, Iterable) and not isinstance(label, str) and not is_scalar:
        label = ";".join(map(str, label)) or "none"
    request.label = "" if label is None else valid_text(label)
    add_corrections(request, corrections or {})
    return Call("ConfirmCase", request, lambda reply: read_case(reply.case))


def get_case_call(key: str) -> Call[Case]:
    """Builds a GetCase call."""
    request = pb.GetCaseRequest(key=valid_text(key))
    return Call("GetCase", request, lambda reply: read_case(reply.case, reply.state))


def erase_call(case_id: str) -> Call[int]:
    """Builds an EraseCase call."""
    request = pb.EraseCaseRequest(case_id=valid_text(case_id))
    return Call("EraseCase", request, lambda reply: reply.cases)


def cases_request(
    model: str | None, case_id: str | None, status: str | None
) -> pb.ListCasesRequest:
    """Builds the request for a list's first page."""
    return pb.ListCasesRequest(
        model=model,
        case_id=None if case_id is None else valid_text(case_id),
        status=enum_number(_STATUSES, status, "status") if status else None,
    )


def read_case(case: pb.Case, state: bytes = b"") -> Case:
    """Converts a stored case."""
    corrections = read_corrections(case.corrections)
    return Case(
        key=case.key,
        case_id=case.case_id,
        input_digest=case.input_digest,
        caller=case.caller,
        created=case.create_time.ToDatetime(UTC),
        status=_STATUSES.get(case.status, str(case.status)),
        prediction=PredictionReader().read(case.prediction, state, ModelNames(), corrections),
        confirmation=_confirmation(case.confirmation) if case.HasField("confirmation") else None,
        dissents=tuple(map(_confirmation, case.dissents)),
        superseded=tuple(map(_confirmation, case.superseded)),
    )


def _confirmation(message: pb.Confirmation) -> Confirmation:
    return Confirmation(
        number=message.number,
        label=message.label,
        corrections=read_corrections(message.corrections),
        reviewer=message.reviewer,
        created=message.create_time.ToDatetime(UTC),
    )
