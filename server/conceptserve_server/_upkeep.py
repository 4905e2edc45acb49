"""Keeps a running worker in step with its disk: models, keys, certificates and the audit log."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from conceptserve_server._audit import Audit
from conceptserve_server._key_files import Reloaded
from conceptserve_server._loading import Loaded
from conceptserve_server._model_folder import ModelFolder
from conceptserve_server._operations_metrics import UpkeepMetrics
from conceptserve_server._process import return_free_memory
from conceptserve_server._registry import Registry

logger = logging.getLogger(__name__)


class Upkeep:
    """Reads and loads on a thread; only the switch itself happens on the event loop."""

    def __init__(
        self,
        models: ModelFolder | Sequence[Loaded],
        registry: Registry,
        files: Sequence[Reloaded[Any]],
        audit: Audit | None,
        metrics: UpkeepMetrics,
    ) -> None:
        self._folder = models if isinstance(models, ModelFolder) else None
        self._registry = registry
        self._files = files
        self._audit = audit
        self._metrics = metrics
        self._broken = self._folder.broken if self._folder else []
        registry.update(models.served if isinstance(models, ModelFolder) else models)
        self._record()

    def is_ready(self) -> bool:
        """Whether a call can be answered."""
        return bool(self._registry.models) and not (self._audit and self._audit.failing)

    async def run(self, seconds: float, tell: Callable[[bool], Awaitable[None]]) -> None:
        """Until cancelled. `tell` is given the readiness after each round."""

        async def repeat(step: Callable[[], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(seconds)
                try:
                    await step()
                except Exception as error:
                    logger.error("Nothing changes, since the disk cannot be read: %s", error)
                self._record()
                await tell(self.is_ready())

        # Apart, so that a revoked key does not wait for a model to load.
        await asyncio.gather(repeat(self._refresh_files), repeat(self._refresh_models))

    async def _refresh_files(self) -> None:
        for file in self._files:
            await asyncio.to_thread(file.refresh)
        if self._audit and self._audit.failing:
            await self._audit.try_again()

    async def _refresh_models(self) -> None:
        if self._folder and await self._switch(self._folder):
            await asyncio.to_thread(_free)

    async def _switch(self, folder: ModelFolder) -> int:
        before = set(folder.served)
        await asyncio.to_thread(folder.refresh)
        self._broken = folder.broken
        unloaded = self._registry.update(folder.served)
        for loaded in folder.served:
            if loaded not in before:
                logger.info("%s", str(loaded))
        return unloaded

    def _record(self) -> None:
        unusable = sum(bool(file.problem) for file in self._files)
        unusable += bool(self._audit and self._audit.failing)
        self._metrics.record(self._registry, self._broken, unusable)


def _free() -> None:
    gc.collect()
    return_free_memory()
