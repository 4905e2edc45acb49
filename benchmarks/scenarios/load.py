"""Callers that keep going while a scenario does its damage."""

import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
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
    """The resident memory of the server's first process; "VmHWM" gives its peak."""
    return round(process_mb(server.process.pid, kind))


def process_mb(pid, kind="VmRSS"):
    """A process's resident memory; 0 if it has ended."""
    with suppress(OSError, TypeError):
        return (
            int(re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
        )
    return 0


def family(pid):
    """A process and its descendants, such as a server's workers and their decoders."""
    found = [pid]
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += [each for child in children.read_text().split() for each in family(int(child))]
    return found


@contextmanager
def watching_memory(server):
    """Yields a list that gains the memory of all the server's processes, every 10 ms."""
    sizes = []

    def measure(_):
        sizes.append(sum(map(process_mb, family(server.process.pid))))
        time.sleep(0.01)

    with under_load(measure, callers=1):
        yield sizes
