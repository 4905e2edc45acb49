"""The calls that confirm, get, list and erase stored cases."""

import time
from datetime import UTC, datetime

import numpy as np

from conceptserve_runtime._common import ConceptError, InvalidInputError, quoted
from conceptserve_runtime._decision import (
    CANNOT_JUDGE,
    CorrectionValue,
    resolve,
    task_of,
    unpack_state,
)
from conceptserve_server._call import Call
from conceptserve_server._queues import SentInput, require_short_case_id, require_within
from conceptserve_server._stores import (
    Case,
    CasePage,
    CaseQuery,
    CaseStatus,
    Confirmation,
    Erased,
    case_key,
)
from ._answers import SentCorrections
from ._catalogue import checked_page_size
from ._service import Service

_LONGEST_NUMBER = 100


class ConflictError(ConceptError):
    """The case is already confirmed, and as something else."""

    code, reason = "ALREADY_EXISTS", "CONFIRMATION_CONFLICT"


async def confirm_case(
    service: Service,
    subject: bytes | str,
    label: str,
    sent: SentCorrections,
    replaces: int,
    call: Call,
) -> Case:
    """Stores an expert's label and corrections for the case of a state, or of a key."""
    cases = service.require_cases()
    require_within(service.settings, "max_corrections", len(sent), "corrections")
    key = _key_of(service, subject) if isinstance(subject, bytes) else _checked_key(subject)
    case = await cases.find(key, call)
    call.model, corrections = case.answer["model"], list(sent)
    given = Confirmation(
        _known_label(case, label),
        dict(corrections),
        _stated(case, corrections),
        call.caller,
        time.time_ns() // 1000,
    )
    if service.audit:  # First, so that nothing changes without a record.
        await service.audit.record(
            "confirm",
            call,
            case_key=key,
            case_id=case.case_id,
            model=call.model,
            input_digest=case.input_digest,
            label=given.label,
            corrections=given.corrections,
            replaces=replaces,
        )
    case = await cases.confirm(case, given, replaces, call)
    if case.confirmation and not given.agrees_with(case.confirmation):
        raise _conflict(case.key, case.confirmation, given)
    return case


async def get_case(
    service: Service, key: str, with_input: bool, call: Call
) -> tuple[Case, bytes, SentInput | None]:
    """Returns a case with its state, and with its input if that is asked for."""
    found = await service.require_cases().get(_checked_key(key), with_input, call)
    if service.audit:
        await service.audit.record("read_cases", call, case_keys=[key], with_input=with_input)
    return found


async def list_cases(
    service: Service, query: CaseQuery, page_size: int, page_token: str, call: Call
) -> CasePage:
    """Returns a page of the cases that match."""
    cases = service.require_cases()
    if query.status not in (0, *CaseStatus):
        message = f"There is no status {query.status}."
        raise InvalidInputError(message, reason="UNKNOWN_STATUS", field="status")
    page = await cases.page(query, checked_page_size(page_size), page_token, call)
    if service.audit:
        await service.audit.record("read_cases", call, case_keys=[each.key for each in page.cases])
    return page


async def erase_case(service: Service, case_id: str, call: Call) -> Erased:
    """Removes all that is stored under a case id."""
    cases = service.require_cases()
    require_short_case_id(case_id)
    if service.audit:
        await service.audit.record("erase", call, case_id=case_id)
    return await cases.erase(case_id, call)


def _key_of(service: Service, state: bytes) -> str:
    encoded = unpack_state(state, service.state_keys.value)
    # A state names its model as NAME or NAME/VERSION, and that version may be gone.
    name = encoded.model_name
    if name not in service.models.by_name:
        name = name.rpartition("/")[0] or name
    return case_key(name, encoded.case_id, encoded.input_digest)


def _checked_key(key: str) -> str:
    if len(key) != 32 or key.strip("0123456789abcdef"):
        raise InvalidInputError(
            f"{quoted(key)} is not a case's key. Predict and ListCases give it.",
            reason="INVALID_CASE_KEY",
            field="key",
        )
    return key


def _known_label(case: Case, label: str) -> str:
    # Left out, it would pass for a multi-label case in which no class applies.
    if not label.strip():
        message = f"Give the `label`. The model's own is {quoted(case.answer['decision'])}."
        raise InvalidInputError(message, reason="UNKNOWN_CLASS", field="label")
    if len(label) > 2 * sum(len(name) + 2 for name in case.model.classes) + _LONGEST_NUMBER:
        message = f"The label {quoted(label)} is longer than any that this model can have."
        raise InvalidInputError(message, reason="UNKNOWN_CLASS", field="label")
    return task_of(case.model).spelling(label)


def _stated(case: Case, corrections: list[tuple[str, CorrectionValue]]) -> dict[str, float | str]:
    """What the expert said of each concept, or what follows from that without the model's guess."""
    names, resolved = case.model.concepts, resolve(case.model, corrections, case.concept_probs)
    stated: dict[str, float | str] = {
        names[column]: round(value, 6)
        for column, value in resolved.settled.items()
        if resolved.stated is None or resolved.stated[column]
    }
    stated |= {names[column]: amount for column, amount in (resolved.amounts or {}).items()}
    if resolved.judgeable is not None:
        stated |= {names[at]: CANNOT_JUDGE for at in np.flatnonzero(resolved.judgeable == 0)}
    return stated


def _conflict(key: str, standing: Confirmation, given: Confirmation) -> ConflictError:
    when = datetime.fromtimestamp(standing.created / 1e6, UTC).isoformat(timespec="seconds")
    who = f" by {standing.reviewer!r}" if standing.reviewer else ""
    how = ""
    if standing.label == given.label:
        how = f" with other corrections, {quoted(standing.corrections, 300)},"
    return ConflictError(
        f"The case was confirmed as {standing.label!r}{how}{who} at {when}. That stands, and yours "
        f"is kept as a dissent. To replace it, confirm again with `replaces` = {standing.number}.",
        metadata={
            "key": key,
            "label": standing.label,
            "reviewer": standing.reviewer,
            "number": str(standing.number),
        },
    )
