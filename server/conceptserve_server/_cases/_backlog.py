"""The answered cases that are on their way to the database. Many share one transaction."""

import asyncio
import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from conceptserve_runtime._common import ConceptError
from conceptserve_server._models import ServedModel
from conceptserve_server._stores import CaseStatus
from conceptserve_server._telemetry import Metrics
from ._database import Database, UnstorableError
from ._erasing import without_erased
from ._rows import Row, model_row, needs_second_revision, now
from ._tables import cases, models, shadow_answers

logger = logging.getLogger(__name__)

# The pause between two writes that no call waits for.
_GATHER_S = 0.05
_RETRY_S = 0.5
# If a write takes this long, calls stop waiting for their cases to be stored.
_PATIENCE_S = 1
_SLOW = f"A write to the case store has not ended after {_PATIENCE_S} s."
# A case that has waited this long may have been erased meanwhile, through another process.
_LATE_US = 250_000
_MOST_ROWS, _MOST_BYTES = 512, 32 << 20
_ROW_BYTES = 2048
# A later Predict of an open case replaces its answer.
_ANSWER = ("updated", "caller", "model_digest", "certainty", "answer", "probabilities", "state")


class _Item(NamedTuple):
    row: Row
    size: int
    #: Set for a case, and None for a shadow's answer.
    model: Row | None


class Backlog:
    """Holds up to `most_bytes` of rows, for as long as the database does not take them."""

    def __init__(self, database: Database, most_bytes: int, metrics: Metrics) -> None:
        self._database, self._most_bytes, self._metrics = database, most_bytes, metrics
        self._items: deque[_Item] = deque()
        self._bytes = self._added = self._written = 0
        # Each with the count of items that it waits for.
        self._waiters: deque[tuple[int, asyncio.Future[None]]] = deque()
        self._has_items, self._is_awaited = asyncio.Event(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "cases")
        self._models: dict[str, Row] = {}
        self._stored_models: set[str] = set()
        self._of_second_revision: set[str] = set()
        #: From a failed or slow write, until it has caught up.
        self.is_behind = False
        self._has_dropped = False
        insert = database.insert(cases)
        self._store_case = insert.on_conflict_do_update(
            index_elements=["key"],
            set_={name: insert.excluded[name] for name in _ANSWER},
            where=cases.c.status == CaseStatus.OPEN.value,
        )

    @property
    def is_crowded(self) -> bool:
        """Whether calls should wait, so that the database can keep up."""
        return 2 * self._bytes > self._most_bytes

    def add_case(self, row: Row, model: ServedModel) -> None:
        """Queues a case."""
        if not (described := self._models.get(digest := row["model_digest"])):
            described = self._models[digest] = model_row(model)
            if needs_second_revision(model):
                self._of_second_revision.add(digest)
        self._add(_Item(row, _ROW_BYTES + len(row["input"]) + len(row["state"]), described))

    def add_shadow_answer(self, row: Row) -> None:
        """Queues a shadow's answer, after its case."""
        self._add(_Item(row, _ROW_BYTES, None))

    async def flush(self) -> None:
        """Waits until all that is queued is stored, unless the database is failing or slow."""
        if self._written == self._added or self.is_behind:
            return
        self._waiters.append((self._added, stored := asyncio.get_running_loop().create_future()))
        self._is_awaited.set()
        await stored

    async def run(self) -> None:
        """Writes until it is cancelled."""
        while True:
            await self._has_items.wait()
            if not await self._write_some():
                await asyncio.sleep(_RETRY_S)
            elif not self._waiters and not self.is_behind and len(self._items) < _MOST_ROWS:
                self._is_awaited.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_GATHER_S):
                        await self._is_awaited.wait()

    async def drain(self, seconds: float) -> None:
        """Gives `run` that long to store what is left."""
        self._is_awaited.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._items:
                    await asyncio.sleep(0.01)
        if lost := sum(item.model is not None for item in self._items):
            logger.error("%d answered cases could not be stored, and cannot be confirmed.", lost)

    def close(self) -> None:
        """Ends the thread, after the write in progress."""
        self._thread.shutdown()

    def _add(self, item: _Item) -> None:
        if self._items and self._bytes + item.size > self._most_bytes:
            self._metrics.count_cases("dropped", item.model is not None)
            if not self._has_dropped:
                logger.error("Too many cases wait for the case store, so new ones are not stored.")
            self._has_dropped = True
            return
        self._items.append(item)
        self._bytes, self._added = self._bytes + item.size, self._added + 1
        self._has_items.set()

    async def _write_some(self) -> bool:
        batch, size = list[_Item](), 0
        for item in self._items:
            if len(batch) == _MOST_ROWS or size > _MOST_BYTES:
                break
            batch.append(item)
            size += item.size
        is_all = len(batch) == len(self._items)
        loop = asyncio.get_running_loop()
        watchdog = loop.call_later(_PATIENCE_S, self._fall_behind, _SLOW)
        try:
            await loop.run_in_executor(self._thread, self._write, batch)
        except Exception as error:
            self._stored_models.clear()  # What comes back may be a backup.
            self._fall_behind(error.message if isinstance(error, ConceptError) else repr(error))
            return False
        finally:
            watchdog.cancel()
        for _ in batch:
            self._items.popleft()
        self._bytes, self._written = self._bytes - size, self._written + len(batch)
        if not self._items:
            self._has_items.clear()
        self._release(self._written)
        if is_all and self.is_behind:
            logger.info("The case store has caught up.")
            self.is_behind = self._has_dropped = False
            self._metrics.case_store_behind.set(0)
        return True

    def _fall_behind(self, cause: str) -> None:
        if not self.is_behind:
            logger.error("%s Answers go on, and their cases wait to be stored.", cause)
        self.is_behind = True
        self._metrics.case_store_behind.set(1)
        self._release(self._added)

    def _release(self, count: int) -> None:
        while self._waiters and self._waiters[0][0] <= count:
            if not (waiter := self._waiters.popleft()[1]).done():
                waiter.set_result(None)

    def _write(self, batch: Sequence[_Item]) -> None:
        """Stores a batch. A row that the database refuses is left out, and holds up no other."""
        try:
            self._insert(batch)
        except UnstorableError as error:
            if len(batch) > 1:
                self._write(batch[: len(batch) // 2])
                self._write(batch[len(batch) // 2 :])
            elif batch[0].model:  # A shadow's answer is refused if its case has been erased.
                logger.error("A case was not stored. %s", error.message)
                self._metrics.count_cases("dropped", 1)

    def _insert(self, batch: Sequence[_Item]) -> None:
        database, stored = self._database, self._stored_models
        new = {m["digest"]: m for _, _, m in batch if m and m["digest"] not in stored}
        # In order of key, so that two replicas do not lock each other's rows crosswise.
        by_key = {item.row["key"]: item.row for item in batch if item.model}
        rows = [by_key[key] for key in sorted(by_key)]
        with database.writing(synced=False) as connection:
            if new:
                described = [new[digest] for digest in sorted(new)]
                connection.execute(database.insert(models).on_conflict_do_nothing(), described)
                if any(digest in self._of_second_revision for digest in new):
                    database.mark_second_revision(connection)
            if rows and now() - min(row["created"] for row in rows) > _LATE_US:
                rows = without_erased(connection, rows)
            if rows:
                connection.execute(self._store_case, rows)
            if shadows := [item.row for item in batch if not item.model]:
                store_shadow = database.insert(shadow_answers).on_conflict_do_nothing()
                connection.execute(store_shadow, shadows)
        stored.update(new)
        self._metrics.count_cases("stored", sum(item.model is not None for item in batch))
