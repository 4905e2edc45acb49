"""The calls that keep, list and delete confirmed corrections."""

import re
from dataclasses import replace

from conceptserve_runtime._common import InvalidInputError
from conceptserve_server._call import Call
from conceptserve_server._stores import MemoryEntry
from ._answers import SentCorrections, open_state
from ._catalogue import checked_page_size
from ._service import Service


async def remember(
    service: Service, state: bytes, sent: SentCorrections, call: Call
) -> MemoryEntry:
    """Stores the corrections of one input, to be suggested for inputs like it."""
    model, encoded, corrections = open_state(service, state, sent, call)
    review = model.engine.review(encoded, corrections)  # What is suggested must be fit to apply.
    if not corrections:
        raise InvalidInputError(
            "There are no corrections to remember.",
            reason="MISSING_CORRECTIONS",
            field="corrections",
        )
    memory = service.require_memory()
    if service.audit:  # First, so that nothing changes without a record.
        await service.audit.record_review("remember", call, model, review, corrections)
    encoded = replace(encoded, model_name=model.name)
    return await service.use_memory(call, memory.remember, encoded, dict(corrections))


async def list_memory(
    service: Service, model: str, page_size: int, page_token: str, call: Call
) -> tuple[list[MemoryEntry], str]:
    """Returns a page of the entries, oldest first, and the next page's token."""
    if not re.fullmatch("[0-9]{0,18}", page_token):
        raise InvalidInputError(
            "`page_token` is not the `next_page_token` of an earlier page.",
            reason="INVALID_PAGE_TOKEN",
            field="page_token",
        )
    size, memory = checked_page_size(page_size), service.require_memory()
    entries = await service.use_memory(call, memory.entries, model, int(page_token or 0), size + 1)
    if service.audit:
        await service.audit.record("list", call, entries=[each.id for each in entries[:size]])
    return entries[:size], str(entries[size - 1].id) if len(entries) > size else ""


async def forget(service: Service, entry_id: int, call: Call) -> None:
    """Deletes one entry."""
    memory = service.require_memory()
    if service.audit:
        await service.audit.record("forget", call, entries=[entry_id])
    await service.use_memory(call, memory.forget, entry_id)
