"""Eight 100-megapixel 16-bit TIFFs at once: all are answered, one after another."""

import time

from benchmarks.scenarios.load import watching_memory
from benchmarks.scenarios.troubles import all_at_once, deep_tiff
from tests.support.servers import server_process


def run(folder, seconds):
    image = deep_tiff(10_000 if seconds >= 10 else 3500)
    with server_process() as server, watching_memory(server) as sizes:
        started = time.perf_counter()
        outcomes = all_at_once(server, image, callers=8)
        took = time.perf_counter() - started
    assert outcomes == {"answered": 8}
    return {**outcomes, "seconds": round(took), "all_processes_peak_mb": round(max(sizes))}
