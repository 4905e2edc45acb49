"""Says in which order requests came, since they are answered and recorded in another."""

import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime.fromtimestamp(0, UTC)


class ArrivalClock:
    """The time in microseconds, later at each reading even if the system's clock is set back."""

    def __init__(self) -> None:
        self._last = 0

    def __call__(self) -> int:
        self._last = max(time.time_ns() // 1000, self._last + 1)
        return self._last


def as_timestamp(microseconds: int) -> str:
    """A reading of the clock, in the form of an audit record's `time`."""
    return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds")
