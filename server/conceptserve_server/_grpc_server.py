"""One process's gRPC server, from binding its port to draining it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from conceptserve_runtime._engine import Engine
from conceptserve_runtime._errors import PreconditionError
from conceptserve_runtime._memory import Memory
from conceptserve_server._limits import ENVELOPE_BYTES
from conceptserve_server._metrics import Metrics
from conceptserve_server._pools import Pools
from conceptserve_server._ports import Endpoint
from conceptserve_server._registry import Registry
from conceptserve_server._routes import SERVICE_NAME, routes
from conceptserve_server._served_model import ServedModel
from conceptserve_server._settings import Settings


@asynccontextmanager
async def listening(
    engines: Sequence[Engine], endpoint: Endpoint, settings: Settings, metrics: Metrics
) -> AsyncIterator[Endpoint]:
    """Answers calls inside the block. Leaving it refuses new calls and finishes the rest."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", settings.max_request_bytes + ENVELOPE_BYTES),
            # On by default, which lets a second server silently take half of the calls.
            ("grpc.so_reuseport", int(settings.workers > 1)),
        ]
    )
    with ExitStack() as stack:
        memory = stack.enter_context(closing(Memory(settings.memory))) if settings.memory else None
        pools = stack.enter_context(closing(Pools(settings)))
        models = (ServedModel(each, pools, metrics, settings) for each in engines)
        server.add_generic_rpc_handlers(
            [routes(Registry(models), memory, pools, settings, metrics)]
        )

        checks = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        await checks.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
        services = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)

        try:
            port = server.add_insecure_port(str(endpoint))
        except RuntimeError:
            raise PreconditionError(
                f"Cannot listen on {endpoint}. Choose another with --port.",
                reason="PORT_UNAVAILABLE",
            ) from None
        await server.start()
        try:
            yield endpoint._replace(port=port)
        finally:
            await checks.enter_graceful_shutdown()
            await server.stop(settings.drain_seconds)


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` on the quickest event loop that this platform has."""
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)
