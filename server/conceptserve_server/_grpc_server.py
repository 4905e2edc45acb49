"""One process's gRPC server, from binding its port to draining it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from typing import TYPE_CHECKING, Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from conceptserve_runtime._common import DeviceFailedError, PreconditionError
from conceptserve_runtime._decision import Engine
from conceptserve_server._audit import Audit
from conceptserve_server._calls import Calls
from conceptserve_server._inference_protocol import InferenceProtocol
from conceptserve_server._key_files import StateKeys
from conceptserve_server._limits import largest_message
from conceptserve_server._loading import Loaded
from conceptserve_server._memory_service import MemoryService
from conceptserve_server._metrics import Metrics
from conceptserve_server._model_folder import ModelFolder
from conceptserve_server._operations_metrics import DriftMetrics, UpkeepMetrics
from conceptserve_server._pools import Pools
from conceptserve_server._ports import Endpoint
from conceptserve_server._process import Settings
from conceptserve_server._registry import Registry
from conceptserve_server._routes import SERVICE_NAME, add_reflection, routes
from conceptserve_server._served_model import ServedModel
from conceptserve_server._service import ConceptService
from conceptserve_server._stores import Memory
from conceptserve_server._stream import ReviewStreams
from conceptserve_server._tls import Certificates
from conceptserve_server._upkeep import Upkeep

if TYPE_CHECKING:
    from conceptserve_server._traces import Traces


@asynccontextmanager
async def listening(
    models: ModelFolder | Sequence[Engine],
    endpoint: Endpoint,
    settings: Settings,
    metrics: Metrics,
    on_ready: Callable[[bool], object] = lambda ready: None,
    on_device_failure: Callable[[DeviceFailedError], object] = lambda error: None,
) -> AsyncIterator[Endpoint]:
    """Answers calls inside the block. Leaving it refuses new calls and finishes the rest."""
    with ExitStack() as stack:

        def opened(resource: Any) -> Any:
            return stack.enter_context(closing(resource))

        tls = None
        if settings.tls_cert and settings.tls_key:
            tls = Certificates(settings.tls_cert, settings.tls_key, settings.tls_client_ca)
        traces = opened(_traces(settings.traces_endpoint)) if settings.traces_endpoint else None
        calls, state_keys = Calls(settings, metrics, traces), StateKeys(settings)
        memory = opened(Memory(settings.memory)) if settings.memory else None
        log = settings.audit_log
        audit = opened(Audit(log, settings.audit_key)) if log else None
        pools = opened(Pools(settings))
        registry = Registry(
            lambda engine: ServedModel(engine, pools, metrics, settings, on_device_failure),
            settings,
        )
        files = [tls and tls.files, calls.access and calls.access.keys, state_keys.file]
        upkeep = Upkeep(
            models if isinstance(models, ModelFolder) else list(map(Loaded, models)),
            registry,
            [file for file in files if file],
            audit,
            UpkeepMetrics(metrics.registry),
        )
        drift = DriftMetrics(metrics.registry)
        service = ConceptService(registry, memory, pools, settings, calls, state_keys, audit, drift)
        streams = ReviewStreams(service, calls, settings)

        server = _new_server(settings)
        server.add_generic_rpc_handlers(
            [
                routes(
                    service, MemoryService(service, memory, pools.advisers, audit), streams, calls
                ),
                InferenceProtocol(service, registry, upkeep.is_ready).routes(calls),
            ]
        )
        add_reflection(server, calls)
        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        told = None

        async def tell(ready: bool) -> None:
            nonlocal told
            if ready != told:
                told, statuses = ready, health_pb2.HealthCheckResponse
                for name in ("", SERVICE_NAME):
                    await checks.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)
                on_ready(ready)

        port = _bind(server, endpoint, tls)
        await server.start()
        await tell(upkeep.is_ready())
        keeping_up = asyncio.create_task(upkeep.run(settings.poll_seconds, tell))
        try:
            yield endpoint._replace(port=port)
        finally:
            keeping_up.cancel()
            await tell(False)
            await checks.enter_graceful_shutdown()
            streams.drain()
            await server.stop(settings.drain_seconds)


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` on the quickest event loop that this platform has."""
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


def _new_server(settings: Settings) -> grpc.aio.Server:
    return grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", largest_message(settings)),
            # On by default, which lets a second server silently take half of the calls.
            ("grpc.so_reuseport", int(settings.workers > 1)),
        ]
    )


def _bind(server: grpc.aio.Server, endpoint: Endpoint, tls: Certificates | None) -> int:
    try:
        if tls:
            return server.add_secure_port(str(endpoint), tls.credentials)
        return server.add_insecure_port(str(endpoint))
    except RuntimeError:
        raise PreconditionError(
            f"Cannot listen on {endpoint}. Choose another with --port.", reason="PORT_UNAVAILABLE"
        ) from None


def _traces(endpoint: str) -> "Traces":
    try:
        from conceptserve_server._traces import Traces
    except ImportError:
        raise PreconditionError(
            "`traces_endpoint` needs the `traces` extra. "
            "In conceptserve's folder, run: pip install '.[traces]'"
        ) from None
    return Traces(endpoint)
