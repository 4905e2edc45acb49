"""Learns how many requests are worth waiting for, when they come faster than a person sends them.

gRPC hands the event loop one message at a time, however many have arrived. A queue that ran at
once would therefore never hold a batch, even with the server saturated.
"""

#: The longest pause between two requests of one batch.
PAUSE_S = 0.001
_LEAST_PATIENCE, _MOST_PATIENCE = 4, 256
# After this long with no request, what was learned about the callers is out of date.
_LULL_S = 0.01


class Gathering:
    """Now and then tries a larger batch; each time that it does not fill, tries half as often."""

    def __init__(self, most: int) -> None:
        self.size = 1
        self._most = most
        self._patience = _LEAST_PATIENCE
        self._streak = 0
        self._is_trying = False
        self._last_arrival = -float("inf")

    @property
    def is_alone(self) -> bool:
        """Whether batches could grow, and have found no reason to."""
        return self.size == 1 < self._most

    def arrived(self, now: float) -> None:
        """A request that comes after a lull runs at once."""
        if now - self._last_arrival > _LULL_S + PAUSE_S * (self.size - 1):
            self.size, self._streak, self._is_trying = 1, 0, False
            self._patience = _LEAST_PATIENCE
        self._last_arrival = now

    def ran(self, count: int) -> None:
        """Takes note of a batch's size."""
        if count < self.size:
            if self._is_trying:
                self._patience = min(2 * self._patience, _MOST_PATIENCE)
            self.size, self._streak, self._is_trying = max(count, self.size // 2), 0, False
            return
        if self._is_trying:
            self._patience, self._is_trying = _LEAST_PATIENCE, False
        self._streak += 1
        if self._streak >= self._patience and self.size < self._most:
            self.size, self._streak, self._is_trying = min(2 * self.size, self._most), 0, True
