"""One worker's gRPC server, from binding its port to draining it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc

from conceptserve_runtime._common import PreconditionError
from conceptserve_server._access import Certificates, WatchedFiles
from conceptserve_server._call import Call
from conceptserve_server._process import Endpoint
from conceptserve_server._queues import UNREAD_BYTES, largest_message
from conceptserve_server._service import Service
from ._context import GrpcPeer, abort
from ._inference import inference_routes
from ._routes import SERVICE_NAME, concept_service_routes
from ._stream import ReviewStreams


class GrpcServer:
    """Serves our API, the Open Inference Protocol, reflection and gRPC's health checks."""

    def __init__(self, service: Service) -> None:
        self._settings = settings = service.settings
        self._server = server = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", largest_message(settings)),
                # Otherwise gRPC takes in megabytes of every call, even of one that is not read.
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", UNREAD_BYTES),
                ("grpc.enable_channelz", 0),  # Statistics that nothing here can read.
                # On by default, which lets a second server silently take half of the calls.
                ("grpc.so_reuseport", int(settings.workers > 1)),
                # Callers may ping once a second, idle or not. gRPC would hang up on them.
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", 500),
                # Our own pings free the connections and streams of callers who have vanished.
                ("grpc.keepalive_time_ms", 60_000),
                ("grpc.http2.max_pings_without_data", 0),
                ("grpc.keepalive_timeout_ms", 20_000),
                ("grpc.http2.ping_timeout_ms", 20_000),
            ]
        )
        self._streams, self._health = ReviewStreams(service), health.aio.HealthServicer()
        server.add_generic_rpc_handlers(
            [concept_service_routes(service, self._streams), inference_routes(service)]
        )
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(_Reflection(service), server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)

    async def start(self, endpoint: Endpoint, tls: WatchedFiles[Certificates] | None) -> Endpoint:
        """Starts to listen. Returns the endpoint with its real port."""
        try:
            if tls:
                port = self._server.add_secure_port(str(endpoint), _credentials(tls))
            else:
                port = self._server.add_insecure_port(str(endpoint))
        except RuntimeError:
            message = f"Cannot listen on {endpoint}. Choose another with --port."
            raise PreconditionError(message, reason="PORT_UNAVAILABLE") from None
        await self._server.start()
        return endpoint._replace(port=port)

    async def set_ready(self, ready: bool) -> None:
        """Sets what the health checks say."""
        statuses = health_pb2.HealthCheckResponse
        for name in ("", SERVICE_NAME):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def drain(self) -> None:
        """Refuses new calls, and gives those in flight `drain_seconds` to finish."""
        await self._health.enter_graceful_shutdown()
        self._streams.drain()
        await self._server.stop(self._settings.drain_seconds)


class _Reflection:
    """Describes the API, to those who may call it."""

    def __init__(self, service: Service) -> None:
        names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._describe = reflection.aio.ReflectionServicer(names).ServerReflectionInfo
        self._calls = service.calls

    async def ServerReflectionInfo(self, requests: Any, context: Any) -> AsyncIterator[Any]:
        call = Call("Reflection", GrpcPeer(context), is_stream=True)
        if error := await self._calls.run(call, lambda _: asyncio.sleep(0)):
            await abort(context, call, error)
        async for reply in self._describe(requests, context):
            yield reply


def _credentials(tls: WatchedFiles[Certificates]) -> grpc.ServerCredentials:
    """Gives each new connection the latest certificates. Open connections carry on."""
    in_use = None

    def if_changed() -> Any:
        nonlocal in_use
        if tls.value is in_use:
            return None
        in_use = latest = tls.value
        return grpc.ssl_server_certificate_configuration(
            [(latest.key, latest.cert)], latest.client_ca
        )

    asks_callers = tls.value.client_ca is not None
    return grpc.dynamic_ssl_server_credentials(if_changed(), if_changed, asks_callers)
