"""The methods that keep, list and delete confirmed corrections."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import TypeVar

from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._common import InvalidInputError
from conceptserve_server._advice import entry_message, require_memory
from conceptserve_server._audit import Audit
from conceptserve_server._call import Call
from conceptserve_server._messages import read_corrections, read_page_size
from conceptserve_server._service import ConceptService
from conceptserve_server._stores import Memory

Result = TypeVar("Result")


class MemoryService:
    """Waits for the disk on `threads`, never on the event loop."""

    def __init__(
        self, service: ConceptService, memory: Memory | None, threads: Executor, audit: Audit | None
    ) -> None:
        self._service = service
        self._memory = memory
        self._threads = threads
        self._audit = audit

    async def remember(self, request: pb.RememberRequest, call: Call) -> pb.RememberResponse:
        version, encoded = self._service.open_state(request, call)
        # What is suggested later must be fit to apply.
        review = version.model.engine.review(encoded, read_corrections(request.corrections))
        if not (corrections := dict(read_corrections(request.corrections))):
            raise InvalidInputError(
                "There are no corrections to remember.",
                reason="MISSING_CORRECTIONS",
                field="corrections",
            )
        require_memory(self._memory)
        if self._audit:  # First, so that nothing changes without a record.
            await self._audit.record_review("remember", call, version, review, request.corrections)
        encoded = replace(encoded, model_name=version.name)
        entry = await self._use(lambda memory: memory.remember(encoded, corrections))
        return pb.RememberResponse(entry=entry_message(entry))

    async def list_entries(
        self, request: pb.ListMemoryEntriesRequest, call: Call
    ) -> pb.ListMemoryEntriesResponse:
        if not re.fullmatch("[0-9]{0,18}", request.page_token):
            raise InvalidInputError(
                "`page_token` is not the `next_page_token` of an earlier page.",
                reason="INVALID_PAGE_TOKEN",
                field="page_token",
            )
        size, after_id = read_page_size(request.page_size), int(request.page_token or 0)
        entries = await self._use(lambda memory: memory.entries(request.model, after_id, size + 1))
        if self._audit:
            await self._audit.record("list", call, entries=[each.id for each in entries[:size]])
        return pb.ListMemoryEntriesResponse(
            entries=map(entry_message, entries[:size]),
            next_page_token=str(entries[size - 1].id) if len(entries) > size else "",
        )

    async def delete_entry(
        self, request: pb.DeleteMemoryEntryRequest, call: Call
    ) -> pb.DeleteMemoryEntryResponse:
        require_memory(self._memory)
        if self._audit:
            await self._audit.record("forget", call, entries=[request.id])
        await self._use(lambda memory: memory.forget(request.id))
        return pb.DeleteMemoryEntryResponse()

    async def _use(self, work: Callable[[Memory], Result]) -> Result:
        memory = require_memory(self._memory)
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, memory)
