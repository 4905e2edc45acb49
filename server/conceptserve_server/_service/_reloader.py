"""Keeps a running worker in step with its disk: models, keys, certificates and the audit log."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from conceptserve_runtime._common import return_free_memory
from conceptserve_server._access import Certificates, WatchedFiles
from conceptserve_server._models import LoadedVersion, ModelFolder
from ._service import Service

logger = logging.getLogger(__name__)

_RETURN_MEMORY_S = 5


class Reloader:
    """Polls the disk, and has the service take up what has changed.

    Files are read and models loaded on a thread; only the switch happens on the event loop.
    """

    def __init__(
        self,
        service: Service,
        models: ModelFolder | Sequence[LoadedVersion],
        certificates: WatchedFiles[Certificates] | None,
    ) -> None:
        self._service, access = service, service.calls.access
        files: list[Any] = [certificates, access and access.keys, service.state_keys]
        files.append(service.audit and service.audit.keys)
        self._files: list[WatchedFiles[Any]] = list(filter(None, files))
        self._folder = models if isinstance(models, ModelFolder) else None
        self._broken = self._folder.broken if self._folder else []
        service.models.update(models.served if isinstance(models, ModelFolder) else models)
        self._set_gauges()

    async def run(self, tell: Callable[[bool], Awaitable[None]]) -> None:
        """Polls until it is cancelled, and gives `tell` the readiness after each round."""

        async def report() -> None:
            self._set_gauges()
            await tell(self._service.is_ready())

        async def repeat(refresh: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(self._service.settings.poll_seconds)
                for step in (refresh, report):
                    try:
                        await step()
                    except OSError as error:
                        logger.error("Nothing changes, since the disk cannot be read: %s", error)
                    except Exception:
                        logger.exception("Looking for changed models and keys failed unexpectedly.")

        # Apart, so that a revoked key does not wait for a model to load or a disk that hangs.
        steps = self._refresh_files, self._refresh_models, self._check_log
        await asyncio.gather(*map(repeat, steps), self._keep_returning_memory())

    async def _keep_returning_memory(self) -> None:
        while True:
            await asyncio.sleep(_RETURN_MEMORY_S)
            # Trimming locks the heap, and a busy worker would only ask for the pages again.
            if not self._service.calls.inputs.bytes:
                await asyncio.to_thread(return_free_memory)

    async def _refresh_files(self) -> None:
        for file in self._files:
            await asyncio.to_thread(file.refresh)

    async def _check_log(self) -> None:
        if self._service.audit:
            await self._service.audit.check()

    async def _refresh_models(self) -> None:
        # In a method of its own, so that no variable still holds a version that was unloaded.
        if self._folder and await self._switch(self._folder):
            await asyncio.to_thread(gc.collect)
            await asyncio.to_thread(return_free_memory)

    async def _switch(self, folder: ModelFolder) -> int:
        before = set(folder.served)
        await asyncio.to_thread(folder.refresh)
        self._broken = folder.broken
        unloaded = self._service.models.update(folder.served)
        for loaded in folder.served:
            if loaded not in before:
                logger.info("%s", str(loaded))
        return unloaded

    def _set_gauges(self) -> None:
        models, audit = self._service.models, self._service.audit
        versions = {
            "served": [name for name, served in models.by_name.items() for _ in served],
            "shadow": list(models.shadows),
            "retired": [model.name for model in models.retired],
            "broken": self._broken,
        }
        unusable = sum(bool(file.problem) for file in self._files) + bool(audit and audit.failing)
        self._service.metrics.record_files(versions, unusable)
