"""Times pieces of work side by side, so that a busy moment falls on all alike."""

import statistics
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import TypeVar

Name = TypeVar("Name")

_TURNS = 7
_SECONDS_A_TURN = 0.03


def milliseconds_of(work: Mapping[Name, Callable[[], object]]) -> dict[Name, float]:
    """Returns the median time of one call of each."""
    times: dict[Name, list[float]] = {name: [] for name in work}
    for _ in range(_TURNS):
        for name, call in work.items():
            call()  # The others have taken its place in the caches.
            end, now = perf_counter() + _SECONDS_A_TURN, 0.0
            while now < end:
                started = perf_counter()
                call()
                times[name].append((now := perf_counter()) - started)
    return {name: 1000 * statistics.median(each) for name, each in times.items()}
