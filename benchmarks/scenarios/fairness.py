"""A lone Predict, by itself and beside a caller who sends batches of 256 without pause."""

import time

import numpy as np

from benchmarks.scenarios.troubles import endless_batches
from conceptserve import Client
from tests.support.digits import CLEAN
from tests.support.servers import PATIENCE_S, server_process, wait_until


def run(folder, seconds, bundle=(), image=CLEAN[0]):
    with (
        server_process(*bundle) as server,
        Client(server.address, retries=0, timeout=PATIENCE_S) as client,
    ):
        # In turns, so that whatever else the machine does falls on both alike.
        turns, usual, beside, batches = max(1, round(seconds / 10)), [], [], 0
        for _ in range(turns):
            usual += _latencies(client, image, seconds / turns / 2)
            with endless_batches(server, image) as outcomes:
                beside += _latencies(client, image, seconds / turns / 2)
                wait_until(lambda: outcomes.total() > 1)
            assert outcomes.keys() == {"answered"}, outcomes
            batches += outcomes["answered"]
    usual_p99, beside_p99 = np.percentile(usual[1:], 99), np.percentile(beside, 99)
    return {
        "batches": batches,
        "lone_calls": len(beside),
        "usual_p99_ms": round(1000 * usual_p99, 1),
        "beside_p99_ms": round(1000 * beside_p99, 1),
        "lone_p99_ratio": round(beside_p99 / usual_p99, 1),
    }


def _latencies(client, image, seconds):
    end, latencies = time.perf_counter() + seconds, []
    while (started := time.perf_counter()) < end or len(latencies) < 5:
        client.predict(image)
        latencies.append(time.perf_counter() - started)
        time.sleep(0.01)
    return latencies
