"""Callers that keep going while a scenario does its damage."""

import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import wait_until


class Load:
    def __init__(self):
        #: How long each finished round took, in seconds.
        self.durations = []
        self.failures = []

    def go_on(self, seconds, rounds=10):
        """Waits that long, and for that many more rounds, so that a slow machine also tests."""
        goal = len(self.durations) + rounds
        time.sleep(seconds)
        wait_until(lambda: self.failures or len(self.durations) >= goal)


@contextmanager
def under_load(one_round, callers=4):
    """Calls `one_round(number)` from threads during the block, which fails if a round did."""
    load, stop, numbers = Load(), threading.Event(), itertools.count()

    def keep_calling():
        while not stop.is_set() and not load.failures:
            started = time.perf_counter()
            try:
                one_round(next(numbers))
            except Exception as error:
                load.failures.append(error)
            load.durations.append(time.perf_counter() - started)

    with ThreadPoolExecutor(callers) as pool:
        try:
            for _ in range(callers):
                pool.submit(keep_calling)
            yield load
        finally:
            stop.set()
    if load.failures:
        raise load.failures[0]


def memory_mb(server, kind="VmRSS"):
    """The server's resident memory; "VmHWM" gives its peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(re.search(rf"{kind}:\s+(\d+)", status)[1]) / 1024)
