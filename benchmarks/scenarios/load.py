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
        self.running = set()

    def go_on(self, seconds, rounds=10):
        """Waits that long, for the open rounds, and for more, so that a slow machine tests too."""
        goal, begun = len(self.durations) + rounds, self.running.copy()
        time.sleep(seconds)
        wait_until(
            lambda: self.failures or (len(self.durations) >= goal and not begun & self.running)
        )


@contextmanager
def under_load(one_round, callers=4):
    """Calls `one_round(number)` from threads during the block, which fails if a round did."""
    load, stop, numbers = Load(), threading.Event(), itertools.count()

    def keep_calling():
        while not stop.is_set() and not load.failures:
            started, number = time.perf_counter(), next(numbers)
            load.running.add(number)
            try:
                one_round(number)
            except Exception as error:
                load.failures.append(error)
            load.running.remove(number)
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


def cpu_ticks(server):
    """The CPU time that the server has used, in clock ticks."""
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def memory_mb(server, kind="VmRSS"):
    """The server's resident memory; "VmHWM" gives its peak."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return round(int(re.search(rf"{kind}:\s+(\d+)", status)[1]) / 1024)
