"""Several server processes on one port, and the parent that watches them."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self

from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from conceptserve_runtime._engine import Engine
from conceptserve_runtime._errors import ConceptError, PreconditionError
from conceptserve_server._grpc_server import listening, run_loop
from conceptserve_server._loading import describe_engine, load_engines
from conceptserve_server._metrics import Metrics
from conceptserve_server._ports import Endpoint
from conceptserve_server._settings import Settings
from conceptserve_server._signals import STOP_SIGNALS

# prometheus_client reads this when it is imported, so a worker has to inherit it.
_METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_EXIT_MARGIN_S = 5


class Workers:
    """The worker processes. Each has a pipe: it reports once, and drains when the pipe closes.

    So a worker also drains if its parent is killed, and never lives on with the port.
    """

    def __init__(self, models: Path, endpoint: Endpoint, settings: Settings) -> None:
        if sys.platform != "linux":
            raise PreconditionError(
                "--workers needs Linux: other systems do not spread connections over processes."
            )
        self._arguments = (models, endpoint, settings)
        self._settings = settings
        self._processes: dict[Connection, BaseProcess] = {}
        self._stop_requests, self._stop_sender = multiprocessing.Pipe(duplex=False)
        self._metrics_folder = tempfile.TemporaryDirectory(prefix="conceptserve-metrics-")
        #: The sums over all workers.
        self.metrics = CollectorRegistry()
        MultiProcessCollector(self.metrics, self._metrics_folder.name)

    def start(self) -> list[str]:
        """Waits until all listen, and returns what they loaded; nothing, if asked to stop first."""
        self._spawn()
        descriptions: list[str] = []
        for pipe, process in self._processes.items():
            if self._stop_requests in wait([pipe, self._stop_requests]):
                return []
            try:
                report = pipe.recv()
            except EOFError:
                raise _died(process) from None
            if isinstance(report, Exception):
                raise report
            descriptions += report
        return list(dict.fromkeys(descriptions))

    def wait(self) -> None:
        """Returns when asked to stop. Raises if a worker dies, for a supervisor to restart us."""
        ready = wait([*self._processes, self._stop_requests])
        if self._stop_requests not in ready:
            raise _died(next(each for pipe, each in self._processes.items() if pipe in ready))

    def request_stop(self) -> None:
        """Ends `start` or `wait`. Safe in a signal handler."""
        self._stop_sender.send_bytes(b"stop")

    def drain(self) -> None:
        """Lets every worker finish its calls, and kills any that overstays."""
        for pipe in self._processes:
            pipe.close()
        deadline = time.monotonic() + self._settings.drain_seconds + _EXIT_MARGIN_S
        for process in self._processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()
            process.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._metrics_folder.cleanup()

    def _spawn(self) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        inherited = os.environ.get(_METRICS_FOLDER_VARIABLE)
        os.environ[_METRICS_FOLDER_VARIABLE] = self._metrics_folder.name
        # A terminal, or systemd, signals the whole group. Workers inherit this mask, so from their
        # first import on, the parent alone decides what follows. The tracker's start resets it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            for _ in range(self._settings.workers):
                ours, theirs = context.Pipe()
                process = context.Process(target=_work, args=(*self._arguments, theirs))
                process.start()
                theirs.close()
                self._processes[ours] = process
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            del os.environ[_METRICS_FOLDER_VARIABLE]
            if inherited is not None:
                os.environ[_METRICS_FOLDER_VARIABLE] = inherited


def _died(process: BaseProcess) -> ConceptError:
    process.join()
    return ConceptError(
        f"Worker {process.pid} ended with exit code {process.exitcode}, so the server has stopped.",
        reason="WORKER_DIED",
    )


def _work(models: Path, endpoint: Endpoint, settings: Settings, parent: Connection) -> None:
    try:
        run_loop(_answer_calls(load_engines(models, settings), endpoint, settings, parent))
    except (ConceptError, OSError) as error:
        _report(parent, error)


async def _answer_calls(
    engines: Sequence[Engine], endpoint: Endpoint, settings: Settings, parent: Connection
) -> None:
    async with listening(engines, endpoint, settings, Metrics()):
        _report(parent, [describe_engine(engine) for engine in engines])
        await asyncio.to_thread(wait, [parent])


def _report(parent: Connection, report: object) -> None:
    with contextlib.suppress(ConnectionError):  # The parent has already given up.
        parent.send(report)
