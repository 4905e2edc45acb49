"""200 callers each send a 7.7 MB picture at once: each is answered or told to retry."""

import time
from collections import Counter

from benchmarks.scenarios.load import memory_mb
from benchmarks.scenarios.troubles import all_at_once, noisy_png
from tests.support.servers import server_process

CLEAR = {"answered", "OVERLOADED", "UPLOAD_STALLED"}


def run(folder, seconds):
    outcomes, end = Counter(), time.monotonic() + seconds
    with server_process() as server:
        while not outcomes or time.monotonic() < end:
            outcomes += all_at_once(server, noisy_png(), callers=200)
        peak = memory_mb(server, "VmHWM")
    assert outcomes["answered"]
    assert outcomes.keys() <= CLEAR, outcomes
    assert peak < 1024
    return {**outcomes, "worker_peak_mb": peak}
