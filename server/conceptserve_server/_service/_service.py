"""The parts of one worker, which every service function is given."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from conceptserve_runtime._common import DeviceFailedError, PreconditionError
from conceptserve_server._access import WatchedFiles, read_state_keys
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._models import Registry, ServedModel, Shadow
from conceptserve_server._process import Settings
from conceptserve_server._queues import Pools
from conceptserve_server._stores import AuditLog, Memory
from conceptserve_server._telemetry import Metrics, Traces
from ._calls import Calls

if TYPE_CHECKING:
    from conceptserve_server._cases import CaseStore, SharedMemory

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class Service:
    """One worker's models, queues and stores. A store that is switched off is None."""

    settings: Settings
    metrics: Metrics
    calls: Calls
    state_keys: WatchedFiles[list[bytes]]
    memory: "Memory | SharedMemory | None"
    cases: "CaseStore | None"
    audit: AuditLog | None
    pools: Pools
    models: Registry

    def is_ready(self) -> bool:
        """Whether a call can be answered."""
        return bool(self.models.by_name) and not (self.audit and self.audit.failing)

    def require_memory(self) -> "Memory | SharedMemory":
        """Returns the memory, or raises if the operator gave the server none."""
        if self.memory is None:
            raise PreconditionError(
                "This server has no memory. Start it with --cases URL or --memory FILE.",
                reason="MEMORY_DISABLED",
            )
        return self.memory

    def require_cases(self) -> "CaseStore":
        """Returns the case store, or raises if the operator gave the server none."""
        if self.cases is None:
            raise PreconditionError(
                "This server has no case store. Start it with --cases sqlite:///cases.db.",
                reason="CASE_STORE_DISABLED",
            )
        return self.cases

    async def use_memory(self, call: Call, work: Callable[..., Result], *given: object) -> Result:
        """Runs one of the memory's methods on its own thread, which may have to wait for a disk."""
        try:
            async with asyncio.timeout(seconds := self.settings.stall_seconds):
                return await self.pools.memory.run(call, work, *given)
        except TimeoutError:
            message = f"The memory did not answer within {seconds:g} s. It may be locked."
            raise RetryableError(message, "UNAVAILABLE", 1, reason="MEMORY_BUSY") from None


@contextmanager
def open_service(
    settings: Settings, metrics: Metrics, on_device_failure: Callable[[DeviceFailedError], object]
) -> Iterator[Service]:
    """Opens the stores and starts the threads, for as long as the block. It has no model yet."""
    with ExitStack() as stack:

        def opened(resource: Any) -> Any:
            return stack.enter_context(closing(resource))

        traces = opened(Traces(settings.traces_endpoint)) if settings.traces_endpoint else None
        calls, keys = Calls(settings, metrics, traces), read_state_keys(settings)
        pools, cases = Pools(settings), None
        if settings.cases:
            from conceptserve_server._cases import CaseStore  # SQLAlchemy is slow to import.

            cases = opened(CaseStore(settings.cases.get_secret_value(), settings, pools, metrics))
            memory = cases.memory
        else:
            memory = opened(Memory(settings.memory)) if settings.memory else None
        audit = opened(AuditLog(log, settings, metrics)) if (log := settings.audit_log) else None
        opened(pools)  # Last, so that its threads end before the stores close.
        models = Registry(
            lambda loaded: ServedModel(loaded, pools, metrics, settings, on_device_failure),
            lambda loaded: Shadow(loaded, pools, metrics, settings),
            settings,
        )
        yield Service(settings, metrics, calls, keys, memory, cases, audit, pools, models)
