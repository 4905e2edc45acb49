"""Decides whether, and when, a failed call is tried again."""

import random
import time

import grpc

from conceptserve._results import read_failure

# A repeated call leaves the server as one call would. A server that is shutting down cancels the
# calls that it had not yet begun.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0


class Attempts:
    """One call's tries, which share one deadline."""

    def __init__(self, address: str, timeout: float, retries: int) -> None:
        self._address = address
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._retries_left = retries
        self._backoff = _FIRST_PAUSE_S

    def seconds_left(self) -> float:
        """The time until the deadline."""
        return self._deadline - time.monotonic()

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How long to wait before the next try. Raises `ConceptServeError` if there is none."""
        error = read_failure(failure, self._address, self._timeout)
        # Only a delay tells overload from an oversized message, or a version that this replica
        # is about to load from one that is gone.
        asked = error.retry_delay
        pause = max(asked or 0, self._backoff) * random.uniform(1, 1.25)
        can_wait = self._retries_left > 0 and pause < self.seconds_left()
        if not (can_wait and (asked is not None or error.code in _TRANSIENT)):
            raise error from None
        self._retries_left -= 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE_S)
        return pause
