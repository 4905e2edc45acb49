"""One worker's case store, as the service calls it from the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from conceptserve_runtime._common import ConceptError
from conceptserve_server._call import Call
from conceptserve_server._process import Settings
from conceptserve_server._queues import LONGEST_TRANSFER, Pools, SentInput
from conceptserve_server._stores import (
    AnsweredCase,
    Case,
    CasePage,
    CaseQuery,
    Confirmation,
    Erased,
)
from conceptserve_server._telemetry import Metrics
from . import _records
from ._backlog import Backlog
from ._database import Database, DatabaseDownError
from ._erasing import erase, expire
from ._memory import SharedMemory
from ._rows import Row, case_row

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
# How long a case may take to arrive from the replica that answered it.
_ARRIVAL_S = 2
_TIDY_EVERY_S, _TIDY_AGAIN_S = 600, 5
_LAST_WRITES_S = 3


class CaseStore:
    """Making it raises if the database is misconfigured, but not if it is only down."""

    def __init__(self, url: str, settings: Settings, pools: Pools, metrics: Metrics) -> None:
        self._database = Database(url, create=True, patience=settings.stall_seconds)
        self._settings, self._pool, self._metrics = settings, pools.cases, metrics
        self._backlog = Backlog(self._database, settings.max_unstored_bytes, metrics)
        self.memory, self._memory_file = SharedMemory(self._database), settings.memory
        try:
            self._prepare()
        except DatabaseDownError as error:
            logger.error("%s Answers go on, and their cases wait to be stored.", error.message)

    @property
    def is_behind(self) -> bool:
        """Whether answered cases are waiting for a database that fails or is slow."""
        return self._backlog.is_behind

    async def keep(self, case: AnsweredCase) -> None:
        """Queues a case. One that has a case id is waited for, while the database is well."""
        self._backlog.add_case(case_row(case), case.model)
        if case.encoded.case_id or self._backlog.is_crowded:
            await self._backlog.flush()

    def keep_shadow_answer(self, row: Row) -> None:
        """Queues what a shadow version made of a case."""
        self._backlog.add_shadow_answer(row)

    async def find(self, key: str, call: Call) -> Case:
        """Returns a case, which any replica may have answered a moment ago."""
        await self._backlog.flush()
        deadline, pause = time.monotonic() + _ARRIVAL_S, 0.02
        while not (case := await self._run(call, _records.find, key)):
            if time.monotonic() > deadline:
                if self.is_behind:
                    raise DatabaseDownError("it has yet to catch up with the answered cases")
                raise _records.case_not_found()
            await asyncio.sleep(pause := min(2 * pause, 0.25))
        return case

    async def get(
        self, key: str, with_input: bool, call: Call
    ) -> tuple[Case, bytes, SentInput | None]:
        """Returns a case with its state, and with its input if that is asked for."""
        await self.find(key, call)
        return await self._run(call, _records.get, key, with_input)

    async def page(self, query: CaseQuery, size: int, token: str, call: Call) -> CasePage:
        """Returns one page of a list."""
        await self._backlog.flush()
        return await self._run(call, _records.page, query, size, token)

    async def confirm(self, case: Case, given: Confirmation, replaces: int, call: Call) -> Case:
        """Returns the case, once the confirmation is on disk."""
        return await self._run(call, _records.confirm, case, given, replaces)

    async def erase(self, case_id: str, call: Call) -> Erased:
        """Removes all that is stored under a case id."""
        await self._backlog.flush()
        erased = await self._run(call, erase, case_id, slowness=LONGEST_TRANSFER)
        self._metrics.count_cases("erased", erased.cases)
        return erased

    async def run(self) -> None:
        """Stores the queued cases and removes the old ones, until it is cancelled."""
        await asyncio.gather(self._backlog.run(), self._keep_tidying())

    async def drain(self) -> None:
        """Stores the last cases, if the database lets it."""
        await self._backlog.drain(_LAST_WRITES_S)

    def close(self) -> None:
        """Closes the database, after the write in progress."""
        self._backlog.close()
        self._database.close()

    async def _run(
        self, call: Call, work: Callable[..., Result], *given: object, slowness: int = 1
    ) -> Result:
        try:
            async with asyncio.timeout(seconds := slowness * self._settings.stall_seconds):
                return await self._pool.run(call, work, self._database, *given)
        except TimeoutError:
            raise DatabaseDownError(f"it did not answer within {seconds:g} s") from None

    def _prepare(self) -> None:
        self._database.prepare()
        if (file := self._memory_file) and file.exists():
            logger.info(
                "The memory is in the case store, which took %d new entries from %s. "
                "That file is no longer written to or erased from, so delete it.",
                self.memory.take_over(file),
                file,
            )
        self._memory_file = None

    async def _keep_tidying(self) -> None:
        days = self._settings.case_retention_days, self._settings.open_case_retention_days
        period = min(_TIDY_EVERY_S, min(filter(None, days)) * 86_400 / 2)
        while True:
            try:
                await asyncio.to_thread(self._prepare)
                while removed := await asyncio.to_thread(expire, self._database, *days):
                    self._metrics.count_cases("expired", removed)
                    await asyncio.sleep(0.1)  # SQLite's other writers only poll for its lock.
            except DatabaseDownError:  # The backlog reports that.
                await asyncio.sleep(_TIDY_AGAIN_S)
                continue
            except ConceptError as error:
                logger.error("Old cases were not removed. %s", error.message)
            except Exception:
                logger.exception("Removing old cases failed unexpectedly.")
            await asyncio.sleep(period)
