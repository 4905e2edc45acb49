"""Starts the server, as one process or several, and tells the operator where it is."""

import asyncio
import ipaddress
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from conceptserve_runtime._engine import Engine
from conceptserve_server._grpc_server import listening, run_loop
from conceptserve_server._loading import describe_engine, load_engines
from conceptserve_server._metrics import Metrics
from conceptserve_server._ports import Endpoint, metrics_endpoint, require_free, reserved, resolve
from conceptserve_server._settings import Settings, read_settings
from conceptserve_server._signals import on_stop_signal
from conceptserve_server._workers import Workers

logger = logging.getLogger(__name__)


def serve(models: str | os.PathLike[str], settings: Settings | None = None) -> None:
    """Serves a bundle, or a folder of bundles, until SIGTERM or Ctrl-C. Needs the main thread.

    Raises `conceptserve_runtime.ConceptError` if a bundle, the device or a port cannot be used.
    """
    settings = settings or read_settings()
    endpoint = resolve(settings.host, settings.port)
    if settings.workers == 1:
        run_loop(_serve_alone(load_engines(Path(models), settings), endpoint, settings))
    else:
        _serve_with_workers(Path(models), endpoint, settings)
    logger.info("Stopped.")


async def _serve_alone(engines: Sequence[Engine], endpoint: Endpoint, settings: Settings) -> None:
    require_free(endpoint)
    metrics, stop, loop = Metrics(), asyncio.Event(), asyncio.get_running_loop()
    with (
        on_stop_signal(lambda: loop.call_soon_threadsafe(stop.set)),
        metrics_endpoint(endpoint._replace(port=settings.metrics_port), metrics.registry) as scrape,
    ):
        async with listening(engines, endpoint, settings, metrics) as bound:
            _announce(map(describe_engine, engines), bound, scrape)
            await stop.wait()
            _announce_drain(settings)


def _serve_with_workers(models: Path, endpoint: Endpoint, settings: Settings) -> None:
    with (
        reserved(endpoint) as bound,
        Workers(models, bound, settings) as workers,
        on_stop_signal(workers.request_stop),
        metrics_endpoint(endpoint._replace(port=settings.metrics_port), workers.metrics) as scrape,
    ):
        try:
            if descriptions := workers.start():
                _announce([*descriptions, f"Started {settings.workers} workers."], bound, scrape)
                workers.wait()
                _announce_drain(settings)
        finally:
            workers.drain()


def _announce(lines: Iterable[str], bound: Endpoint, scrape: Endpoint) -> None:
    for line in lines:
        logger.info("%s", line)
    if not ipaddress.ip_address(bound.host).is_loopback:
        logger.warning("Other machines can reach this server, which has no TLS and no log-in.")
    logger.info("Metrics on http://%s/metrics", scrape)
    logger.info("Serving gRPC on %s", bound)


def _announce_drain(settings: Settings) -> None:
    logger.info("Draining: calls in flight have %g s to finish.", settings.drain_seconds)
