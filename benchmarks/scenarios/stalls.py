"""300 stalled uploads and 300 idle metrics connections: a new caller and the probes get answers."""

import time

from benchmarks.scenarios.load import memory_mb
from benchmarks.scenarios.troubles import idle_metrics_connections, probing, stalled_uploads
from conceptserve import Client
from tests.support.digits import CLEAN
from tests.support.servers import PATIENCE_S, server_process, wait_until

CALLERS = 300


def run(folder, seconds):
    # A short run does not wait the usual ten seconds for the last uploads to be dropped.
    settings = {} if seconds >= 10 else {"stall_seconds": 2}
    with (
        server_process(**settings) as server,
        probing(server) as probes,
        idle_metrics_connections(server, CALLERS),
        stalled_uploads(server, CALLERS, size=7_700_000) as told,
    ):
        waits = []

        def new_caller_is_the_last():
            started = time.perf_counter()
            with Client(server.address, timeout=PATIENCE_S, retries=99) as client:
                assert client.predict(CLEAN[0]).label
            waits.append(time.perf_counter() - started)
            return len(told) == CALLERS

        wait_until(new_caller_is_the_last)
        peak = memory_mb(server, "VmHWM")
    assert all("has stalled" in each or "overloaded" in each for each in told), told
    assert peak < 1024
    return {
        "new_callers": len(waits),
        "slowest_new_caller_s": round(max(waits), 2),
        "slowest_probes_s": round(max(probes), 2),
        "worker_peak_mb": peak,
    }
