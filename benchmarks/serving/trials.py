"""One short run of one contender. Every reply is checked, after the clock has stopped."""

import math
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from benchmarks.serving.servers import Server
from benchmarks.serving.workloads import Workload, Workloads
from conceptserve.v1 import concept_service_pb2 as pb

_CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = _CORES[0], _CORES[-1]


@dataclass(frozen=True)
class Trial:
    per_second: float
    cpu_ms: float
    latencies_ms: list[float]
    replies: list[tuple[int, bytes]] = field(default_factory=list, repr=False)


@contextmanager
def on_core(core: int) -> Iterator[None]:
    """For this thread, and the threads and processes that it starts."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def served(
    server: Server,
    workload: Workload,
    in_flight: int,
    seconds: float = math.inf,
    count: float = math.inf,
    pause: float = 0,
) -> Trial:
    """Keeps `in_flight` requests open, for so long or for so many."""
    latencies, replies, sent = [], [], 0
    with on_core(LOAD_CORE), closing(workload.connect(server.port)) as connection:
        cpu, started = server.cpu_seconds(), time.perf_counter()
        while True:
            while sent - len(replies) < in_flight and sent < count:
                if (now := time.perf_counter()) > started + seconds and sent:
                    break
                index = sent % len(workload.requests)
                connection.send((index, now), workload.requests[index])
                sent += 1
            if sent == len(replies):
                break
            received, now = connection.receive(), time.perf_counter()
            for (index, since), reply in received:
                latencies.append(1000 * (now - since))
                replies.append((index, reply))
            if pause:
                time.sleep(pause)
        elapsed, cpu = time.perf_counter() - started, server.cpu_seconds() - cpu
    workload.check(replies)
    return Trial(sent / elapsed, 1000 * cpu / sent, latencies, replies)


def beside_predicts(server: Server, workloads: Workloads, seconds: float) -> Trial:
    """The latencies of a correction every 10 ms, and the rate of the 16 Predicts always open."""
    predict, intervene = (workloads.conceptserve(k, "guarded") for k in ("predict", "intervene"))
    with ThreadPoolExecutor(1) as pool:
        predicts = pool.submit(served, server, predict, 16, seconds)
        corrections = served(server, intervene, 1, seconds, pause=0.01)
    return replace(predicts.result(), latencies_ms=corrections.latencies_ms)


def in_process(
    answer: Callable[[list[bytes]], np.ndarray], files: list[bytes], batch: int, seconds: float
) -> Trial:
    """A loop on the servers' core."""
    latencies: list[float] = []
    with on_core(SERVER_CORE):
        cpu, started = time.process_time(), time.perf_counter()
        while (now := time.perf_counter()) < started + seconds or not latencies:
            first = len(latencies) * batch
            answer([files[index % len(files)] for index in range(first, first + batch)])
            latencies.append(1000 * (time.perf_counter() - now))
        count = len(latencies) * batch
        return Trial(count / (now - started), 1000 * (time.process_time() - cpu) / count, latencies)


def memory_over(server: Server, workloads: Workloads, requests: int) -> list[float]:
    """Resident megabytes after each tenth. 1% are Predicts; half of the rest are streamed."""
    predict, sizes = workloads.conceptserve("predict", "guarded"), []
    predicts = max(len(predict.requests), requests // 1000)
    for _ in range(10):
        latest = dict(served(server, predict, 16, count=predicts).replies)
        states = [pb.PredictResponse.FromString(latest[n]).state for n in sorted(latest)]
        unary = workloads.conceptserve("intervene", "guarded", states=states)
        for corrections in (unary, workloads.together("guarded", states)):
            served(server, corrections, 16, count=max(1, (requests // 10 - predicts) // 2))
        sizes.append(server.resident_mb())
    return sizes
