"""Several server processes on one port, and the parent that replaces any that dies."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Self

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import CounterMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

from conceptserve_runtime._common import ConceptError, PreconditionError
from ._settings import Settings
from ._signals import EXIT_MARGIN_S, STOP_SIGNALS

logger = logging.getLogger(__name__)

# prometheus_client reads this when it is imported, so a worker has to inherit it.
_METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LONGEST_PAUSE_S = 30


@dataclass
class _Worker:
    number: int
    process: BaseProcess
    #: How long its successor waits, should it die before it has listened.
    pause: float
    listened: bool = False
    ready: bool = False


class Workers:
    """The worker processes, each of which runs `work` with its number and a pipe to the parent.

    A worker reports through the pipe: its readiness, the lines that say what it loaded, or why it
    cannot go on. It drains when the pipe closes, and so never outlives a parent that was killed.
    """

    def __init__(self, work: Callable[[int, Connection], None], settings: Settings) -> None:
        if sys.platform != "linux":
            raise PreconditionError(
                "--workers needs Linux: other systems do not spread connections over processes."
            )
        self._work = work
        self._settings = settings
        self._workers: dict[Connection, _Worker] = {}
        self._deaths = 0
        self._stop_requests, self._stop_sender = multiprocessing.Pipe(duplex=False)
        self._metrics_folder = tempfile.TemporaryDirectory(prefix="conceptserve-metrics-")
        #: The sums over all workers.
        self.metrics = CollectorRegistry()
        MultiProcessCollector(self.metrics, self._metrics_folder.name)
        self.metrics.register(self)

    def start(self) -> list[str]:
        """Waits until all listen, and returns what they loaded; nothing, if asked to stop first."""
        for number in range(self._settings.workers):
            self._spawn(number, 1)
        descriptions: list[str] = []
        for pipe, worker in self._workers.items():
            while not worker.listened:
                if self._stop_requests in wait([pipe, self._stop_requests]):
                    return []
                descriptions += _hear(pipe, worker)
        return list(dict.fromkeys(descriptions))

    def supervise(self) -> None:
        """Replaces each worker that dies, until asked to stop."""
        due: list[tuple[float, int, float]] = []
        while True:
            patience = max(0, min(due)[0] - time.monotonic()) if due else None
            stirring = wait([*self._workers, self._stop_requests], patience)
            if self._stop_requests in stirring:
                return
            for pipe in [each for each in self._workers if each in stirring]:
                try:
                    for line in _hear(pipe, self._workers[pipe]):
                        logger.info("%s", line)
                except (ConceptError, OSError) as error:
                    dead = self._bury(pipe)
                    pause = 0 if dead.listened else dead.pause
                    logger.error("%s A new worker starts in %g s.", error, pause)
                    longer = min(max(2 * pause, 1), _LONGEST_PAUSE_S)
                    due.append((time.monotonic() + pause, dead.number, longer))
            for entry in [each for each in due if each[0] <= time.monotonic()]:
                due.remove(entry)
                self._spawn(*entry[1:])

    def is_ready(self) -> bool:
        """Whether any worker can answer."""
        return any(worker.ready for worker in list(self._workers.values()))

    def collect(self) -> list[CounterMetricFamily]:
        """Gives Prometheus the parent's own metric."""
        name = "conceptserve_worker_deaths_total"
        return [CounterMetricFamily(name, "Workers that died.", value=self._deaths)]

    def request_stop(self) -> None:
        """Ends `start` or `supervise`. Safe in a signal handler."""
        self._stop_sender.send_bytes(b"stop")

    def drain(self) -> None:
        """Lets every worker finish its calls, and kills any that overstays."""
        for pipe, worker in self._workers.items():
            if not (worker.listened or worker.ready or pipe.poll()):  # It has no call to finish.
                worker.process.kill()
            worker.ready = False
            pipe.close()
        deadline = time.monotonic() + self._settings.drain_seconds + EXIT_MARGIN_S
        for worker in self._workers.values():
            _end(worker.process, deadline - time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._metrics_folder.cleanup()

    def _bury(self, pipe: Connection) -> _Worker:
        worker = self._workers.pop(pipe)
        pipe.close()
        _end(worker.process, EXIT_MARGIN_S)
        mark_process_dead(worker.process.pid, self._metrics_folder.name)
        self._deaths += 1
        return worker

    def _spawn(self, number: int, pause: float) -> None:
        context = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        inherited = os.environ.get(_METRICS_FOLDER_VARIABLE)
        os.environ[_METRICS_FOLDER_VARIABLE] = self._metrics_folder.name
        # A terminal, or systemd, signals the whole group. Workers inherit this mask, so from their
        # first import on, the parent alone decides what follows. The tracker's start resets it.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            ours, theirs = context.Pipe()
            process = context.Process(target=self._work, args=(number, theirs))
            process.start()
            theirs.close()
            self._workers[ours] = _Worker(number, process, pause)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            del os.environ[_METRICS_FOLDER_VARIABLE]
            if inherited is not None:
                os.environ[_METRICS_FOLDER_VARIABLE] = inherited


def _hear(pipe: Connection, worker: _Worker) -> list[str]:
    """Takes one report, and returns its lines. Raises if the worker has failed."""
    try:
        report = pipe.recv()
    except (EOFError, ConnectionError):
        _end(worker.process, EXIT_MARGIN_S)
        raise ConceptError(
            f"Worker {worker.process.pid} ended with exit code {worker.process.exitcode}.",
            reason="WORKER_DIED",
        ) from None
    if isinstance(report, Exception):
        raise report
    if isinstance(report, bool):
        worker.ready = report
        return []
    worker.listened = True
    return list(report)


def _end(process: BaseProcess, patience: float) -> None:
    process.join(max(0, patience))
    process.kill()
    process.join()
