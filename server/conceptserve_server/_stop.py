"""What ends a worker: a request to stop, or the failure of its GPU."""

import asyncio

from conceptserve_runtime._common import DeviceFailedError


class Stop:
    """Make it on the event loop. It can then be set from any thread, or a signal handler."""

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
        """Until a stop is requested. Raises if the GPU has failed."""
        await self._event.wait()
        if self._failure:
            raise DeviceFailedError(self._failure)
