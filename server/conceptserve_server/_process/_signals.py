"""What stops a server: SIGTERM, Ctrl-C, or the failure of its GPU."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from conceptserve_runtime._common import DeviceFailedError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def on_stop_signal(stop: Callable[[], object]) -> Iterator[None]:
    """Calls `stop` on SIGTERM or Ctrl-C, inside the block."""
    previous = [signal.signal(number, lambda *_: stop()) for number in STOP_SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(STOP_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


class StopEvent:
    """The event that ends a worker. Make it on the loop; any thread or signal can then set it."""

    def __init__(self) -> None:
        self._loop, self._event = asyncio.get_running_loop(), asyncio.Event()
        self._failure = ""

    def request(self) -> None:
        """Ends `wait`."""
        self._loop.call_soon_threadsafe(self._event.set)

    def fail(self, error: DeviceFailedError) -> None:
        """Makes `wait` raise. After most CUDA errors, only a new process can use the GPU again."""
        self._failure = self._failure or error.message
        self.request()

    async def wait(self) -> None:
        """Waits until a stop is requested. Raises if the GPU has failed."""
        await self._event.wait()
        if self._failure:
            raise DeviceFailedError(self._failure)
