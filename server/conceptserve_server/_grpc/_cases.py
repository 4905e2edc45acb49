"""The messages of the case store's RPCs."""

from typing import Any

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision import Mode
from conceptserve_runtime._inputs import RawPixels
from conceptserve_server._call import Call
from conceptserve_server._queues import SentInput
from conceptserve_server._service import Service, confirm_case, erase_case, get_case, list_cases
from conceptserve_server._stores import Case, CaseQuery, CaseStatus, Confirmation
from ._advice import correction_messages
from ._answers import read_corrections


async def confirm_case_rpc(
    service: Service, request: pb.ConfirmCaseRequest, reply: pb.ConfirmCaseResponse, call: Call
) -> None:
    """Answers a ConfirmCase."""
    subject = request.key if request.HasField("key") else request.state
    corrections = read_corrections(request.corrections)
    case = await confirm_case(service, subject, request.label, corrections, request.replaces, call)
    _write_case(service, reply.case, case)


async def get_case_rpc(
    service: Service, request: pb.GetCaseRequest, reply: pb.GetCaseResponse, call: Call
) -> None:
    """Answers a GetCase."""
    case, reply.state, given = await get_case(service, request.key, request.with_input, call)
    _write_case(service, reply.case, case)
    if given:
        reply.input.model, reply.input.case_id = case.answer["model"], case.case_id
        _write_input(reply.input, given)


async def list_cases_rpc(
    service: Service, request: pb.ListCasesRequest, reply: pb.ListCasesResponse, call: Call
) -> None:
    """Answers a ListCases."""
    query = CaseQuery(*(getattr(request, name) for name in CaseQuery._fields))
    page = await list_cases(service, query, request.page_size, request.page_token, call)
    reply.next_page_token = page.next_token
    for status, count in page.counts.items():
        setattr(reply, f"{CaseStatus(status).name.lower()}_count", count)
    await service.pools.cases.run(call, _write_cases, service, reply, page.cases)


async def erase_case_rpc(
    service: Service, request: pb.EraseCaseRequest, reply: pb.EraseCaseResponse, call: Call
) -> None:
    """Answers an EraseCase."""
    reply.cases, reply.memory_entries = await erase_case(service, request.case_id, call)


def _write_cases(service: Service, reply: pb.ListCasesResponse, cases: list[Case]) -> None:
    """For a thread: a full page would hold up the event loop."""
    for case in cases:
        _write_case(service, reply.cases.add(), case)


def _write_case(service: Service, reply: Any, case: Case) -> None:
    reply.key, reply.case_id, reply.input_digest = case.key, case.case_id, case.input_digest
    reply.caller, reply.status = case.caller, case.status.value
    reply.create_time.FromMicroseconds(case.created)
    reply.corrections.extend(correction_messages(case.corrections))
    answer = reply.prediction
    fields: dict[str, Any] = case.answer | {"mode": f"MODE_{Mode(case.answer['mode']).name}"}
    answer.CopyFrom(pb.Prediction(**fields))
    answer.refer = bool(answer.refer_reasons)
    answer.low_confidence = case.confidence < service.settings.min_confidence
    for name, probability in zip(case.model.classes, case.class_probs.tolist(), strict=True):
        answer.classes.add(name=name, probability=probability)
    for name, probability in zip(case.model.concepts, case.concept_probs.tolist(), strict=True):
        answer.concepts.add(name=name, probability=probability)
    if case.confirmation:
        reply.confirmation.CopyFrom(_confirmation_message(case.confirmation))
        reply.dissents.extend(map(_confirmation_message, case.dissents))
        reply.superseded.extend(map(_confirmation_message, case.confirmations[: case.standing - 1]))


def _confirmation_message(confirmation: Confirmation) -> pb.Confirmation:
    message = pb.Confirmation(
        number=confirmation.number,
        label=confirmation.label,
        corrections=correction_messages(confirmation.corrections),
        reviewer=confirmation.reviewer,
    )
    message.create_time.FromMicroseconds(confirmation.created)
    return message


def _write_input(request: pb.PredictRequest, given: SentInput) -> None:
    if isinstance(given.image, RawPixels):
        request.pixels.CopyFrom(pb.Pixels(**given.image._asdict()))
    elif given.image is not None:
        request.image = given.image
    elif given.text is not None:
        request.text = given.text
    elif given.graph is not None:
        request.graph = given.graph
    elif signal := given.signal:
        described = pb.Signal(rate=signal.rate, channels=signal.channels, unit=signal.unit)
        request.signal.CopyFrom(described)
        for name, content in signal.files:
            request.signal.files.add(name=name, content=content)
    if given.features is not None:
        row = request.row if request.HasField("input") else request.features
        row.update(dict(given.features))
    if given.frame is not None:
        request.frame = given.frame
