"""One worker: the service, its gRPC and HTTP servers and its reloader, put together."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from conceptserve_runtime._common import ConceptError, DeviceFailedError, share_one_heap
from conceptserve_runtime._decision import Engine
from conceptserve_server._access import read_certificates
from conceptserve_server._grpc import GrpcServer
from conceptserve_server._http import HttpServer
from conceptserve_server._models import LoadedVersion, ModelFolder
from conceptserve_server._process import Endpoint, ExitDeadline, Settings, StopEvent
from conceptserve_server._queues import UploadWatcher
from conceptserve_server._service import Reloader, open_service
from conceptserve_server._telemetry import Metrics, configure_logs


class Ports(NamedTuple):
    """Where a worker listens."""

    grpc: Endpoint
    http: Endpoint | None


@asynccontextmanager
async def listening(
    models: ModelFolder | Sequence[Engine],
    endpoint: Endpoint,
    settings: Settings,
    metrics: Metrics,
    on_ready: Callable[[bool], object] = lambda ready: None,
    on_device_failure: Callable[[DeviceFailedError], object] = lambda error: None,
    on_drained: Callable[[], object] = lambda: None,
) -> AsyncIterator[Ports]:
    """Answers calls inside the block. Leaving it refuses new calls and finishes the rest."""
    tls, told = None, None
    if settings.tls_cert and settings.tls_key:
        tls = read_certificates(settings.tls_cert, settings.tls_key, settings.tls_client_ca)

    async def tell(ready: bool) -> None:
        nonlocal told
        if ready != told:
            told = ready
            await server.set_ready(ready)
            on_ready(ready)

    with open_service(settings, metrics, on_device_failure) as service:
        source = models if isinstance(models, ModelFolder) else list(map(LoadedVersion, models))
        reloader, server = Reloader(service, source, tls), GrpcServer(service)
        http = HttpServer(service)
        http_bound = await http.start(endpoint.host, tls)
        try:
            bound = Ports(await server.start(endpoint, tls), http_bound)
        except BaseException:
            await http.drain()
            raise
        await tell(service.is_ready())
        reloading = asyncio.create_task(reloader.run(tell))
        watching = asyncio.create_task(UploadWatcher(service.calls.uploads, settings).run())
        storing = asyncio.create_task(service.cases.run()) if service.cases else None
        try:
            yield bound
        finally:
            reloading.cancel()
            await tell(False)
            await asyncio.gather(server.drain(), http.drain())
            watching.cancel()
            if service.cases and storing:
                await service.cases.drain()
                storing.cancel()
            on_drained()


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    """Runs `main` on the quickest event loop that this platform has."""
    if sys.platform == "win32":
        asyncio.run(main)
    else:
        import uvloop

        uvloop.run(main)


def run_worker(
    path: Path,
    endpoint: Endpoint,
    settings: Settings,
    log_level: int,
    number: int,
    parent: Connection,
) -> None:
    """Runs one of several worker processes, until its pipe to the parent closes."""

    def report(news: object) -> None:
        with suppress(ConnectionError):  # The parent has already given up.
            parent.send(news)

    async def answer_calls(models: ModelFolder) -> None:
        stop, loop = StopEvent(deadline, settings.drain_seconds), asyncio.get_running_loop()

        def on_pipe_closed() -> None:
            loop.remove_reader(parent.fileno())
            stop.request()

        async with listening(
            models, endpoint, settings, Metrics(), report, stop.fail, deadline.set
        ):
            report(list(map(str, models.served)))
            loop.add_reader(parent.fileno(), on_pipe_closed)
            await stop.wait()

    configure_logs(settings, log_level)
    share_one_heap()
    deadline = ExitDeadline()
    try:
        run_loop(answer_calls(ModelFolder(path, settings, number)))
    except (ConceptError, OSError) as error:
        report(error)
