"""Starts the server, as one process or several, and tells the operator where it is."""

import ipaddress
import logging
import os
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from conceptserve_runtime._common import PreconditionError, share_one_heap
from conceptserve_server._http import metrics_endpoint
from conceptserve_server._models import ModelFolder
from conceptserve_server._process import (
    Endpoint,
    ExitDeadline,
    Settings,
    StopEvent,
    StoppedWhileStarting,
    Workers,
    handle_stop_signals,
    on_stop_signal,
    read_settings,
    reserved,
    resolve_host,
)
from conceptserve_server._telemetry import Metrics, configure_logs
from conceptserve_server._worker import Ports, listening, run_loop, run_worker

logger = logging.getLogger(__name__)


def serve(models: str | os.PathLike[str], settings: Settings | None = None) -> None:
    """Serves a bundle, or a folder of models, until SIGTERM or Ctrl-C. Needs the main thread.

    Args:
        models: A bundle, or a folder that holds `NAME` or `NAME/VERSION` for each model.
        settings: By default, those of the environment.

    Raises:
        conceptserve_runtime.ConceptError: A bundle, the device or a port cannot be used, or the
            GPU of a lone worker has failed.
    """
    settings = settings or read_settings()
    configure_logs(settings)
    share_one_heap()
    with (
        closing(ExitDeadline()) as deadline,
        suppress(StoppedWhileStarting),
        on_stop_signal(deadline.abandon_start),
    ):
        endpoint = resolve_host(settings.host, settings.port)
        _check_exposure(endpoint, settings)
        if settings.workers == 1:
            run_loop(
                _serve_alone(ModelFolder(Path(models), settings), endpoint, settings, deadline)
            )
        else:
            _serve_with_workers(Path(models), endpoint, settings)
    logger.info("Stopped.")


def _check_exposure(endpoint: Endpoint, settings: Settings) -> None:
    if ipaddress.ip_address(endpoint.host).is_loopback:
        return
    if not settings.authenticates:
        if not settings.allow_unauthenticated:
            raise PreconditionError(
                f"On {endpoint.host}, anyone who can reach this machine could call the server. "
                "Give --api-keys-file or --tls-client-ca, or else --allow-unauthenticated.",
                reason="AUTHENTICATION_REQUIRED",
            )
        logger.warning("Other machines can reach this server, which asks no one who they are.")
    if not settings.tls_cert:
        logger.warning("Other machines can reach this server, which has no TLS.")


async def _serve_alone(
    models: ModelFolder, endpoint: Endpoint, settings: Settings, deadline: ExitDeadline
) -> None:
    with reserved(endpoint):  # Names the cause, which gRPC's own error leaves out.
        pass
    metrics, stop = Metrics(), StopEvent(deadline, settings.drain_seconds)
    ready, probes = deque([False], maxlen=1), endpoint._replace(port=settings.metrics_port)
    with metrics_endpoint(probes, metrics.registry, lambda: ready[0]) as scrape:
        serving = listening(
            models, endpoint, settings, metrics, ready.append, stop.fail, deadline.set
        )
        async with serving as bound:
            handle_stop_signals(stop.request)
            _announce(list(map(str, models.served)), bound, scrape, settings)
            await stop.wait()
            _announce_drain(settings)


def _serve_with_workers(models: Path, endpoint: Endpoint, settings: Settings) -> None:
    probes, level = endpoint._replace(port=settings.metrics_port), logger.getEffectiveLevel()
    with ExitStack() as stack:
        bound = Ports(stack.enter_context(reserved(endpoint)), None)
        if settings.http_port is not None:
            wanted = endpoint._replace(port=settings.http_port)
            shared = stack.enter_context(reserved(wanted, "--http-port"))
            bound = bound._replace(http=shared)
            settings = settings.model_copy(update={"http_port": shared.port})
        work = partial(run_worker, models, bound.grpc, settings, level)
        workers = stack.enter_context(Workers(work, settings))
        scrape = stack.enter_context(metrics_endpoint(probes, workers.metrics, workers.is_ready))
        handle_stop_signals(workers.request_stop)
        try:
            if descriptions := workers.start():
                descriptions.append(f"Started {settings.workers} workers.")
                _announce(descriptions, bound, scrape, settings)
                workers.supervise()
                _announce_drain(settings)
        finally:
            workers.drain()


def _announce(lines: Iterable[str], bound: Ports, scrape: Endpoint, settings: Settings) -> None:
    for line in lines:
        logger.info("%s", line)
    logger.info("Metrics on http://%s/metrics", scrape)
    if bound.http:
        logger.info("Serving HTTP on %s://%s", "https" if settings.tls_cert else "http", bound.http)
    logger.info("Serving gRPC on %s", bound.grpc)


def _announce_drain(settings: Settings) -> None:
    logger.info("Draining: calls in flight have %g s to finish.", settings.drain_seconds)
