"""What stops a server: SIGTERM, Ctrl-C, or the failure of its GPU."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from conceptserve_runtime._common import DeviceFailedError

logger = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
EXIT_MARGIN_S = 5


def handle_stop_signals(stop: Callable[[], object]) -> list[Any]:
    """Calls `stop` on SIGTERM or Ctrl-C from now on. Returns the handlers that it replaces."""
    return [signal.signal(number, lambda *_: stop()) for number in STOP_SIGNALS]


@contextmanager
def on_stop_signal(stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` on SIGTERM or Ctrl-C, and puts the earlier handlers back after the block."""
    previous = handle_stop_signals(stop)
    try:
        yield
    finally:
        for number, handler in zip(STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


class StoppedWhileStarting(SystemExit):
    """A stop signal that came before the server listened. No `except Exception` can swallow it."""


class ExitDeadline:
    """Ends the process if stopping takes too long, as when a thread waits for a disk that hangs."""

    def __init__(self) -> None:
        self.exit_code = 0
        self._timers: list[threading.Timer] = []

    def set(self, seconds: float = 0) -> None:
        """Leaves that long, and a margin for closing. The earliest deadline counts."""
        self._timers.append(timer := threading.Timer(seconds + EXIT_MARGIN_S, self._exit))
        timer.daemon = True
        timer.start()

    def close(self) -> None:
        """Calls off every deadline."""
        for timer in self._timers:
            timer.cancel()

    def abandon_start(self) -> None:
        """Stops a server that has taken no call yet. For a signal handler."""
        self.set()
        raise StoppedWhileStarting(0)

    def _exit(self) -> None:
        logger.error("Stopped without waiting for work that hangs. Its calls were not answered.")
        os._exit(self.exit_code)


class StopEvent:
    """The event that ends a worker. Make it on the loop; any thread or signal can then set it."""

    def __init__(self, deadline: ExitDeadline, drain_seconds: float) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()
        self._deadline, self._drain_seconds = deadline, drain_seconds
        self._failure = ""

    def request(self) -> None:
        """Ends `wait`."""
        self._deadline.set(self._drain_seconds)
        with suppress(RuntimeError):  # A second signal can come when the loop has closed.
            self._loop.call_soon_threadsafe(self._event.set)

    def fail(self, error: DeviceFailedError) -> None:
        """Makes `wait` raise. After most CUDA errors, only a new process can use the GPU again."""
        self._failure, self._deadline.exit_code = self._failure or error.message, 1
        self.request()

    async def wait(self) -> None:
        """Waits until a stop is requested. Raises if the GPU has failed."""
        await self._event.wait()
        if self._failure:
            raise DeviceFailedError(self._failure)
