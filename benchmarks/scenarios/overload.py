"""Five times the capacity: every call gets an answer or a clear status, and memory is bounded."""

import asyncio
import time
from collections import Counter

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from PIL import Image

from benchmarks.scenarios.load import cpu_ticks, memory_mb
from conceptserve import AsyncClient, ConceptServeError
from conceptserve._transport._channel import channel_options
from tests.support.pictures import saved
from tests.support.servers import PATIENCE_S, server_process

QUEUE = 16


def run(folder, seconds):
    # A large, smooth photograph's worth of decoding, which is cheap for the callers to send.
    image = saved(Image.radial_gradient("L").resize((1600, 1200)).convert("RGB"))
    with server_process(max_queued_requests=QUEUE) as server:
        return asyncio.run(_measure(server, image, seconds))


async def _measure(server, image, seconds):
    async with (
        AsyncClient(server.address, retries=0, timeout=PATIENCE_S) as client,
        grpc.aio.insecure_channel(server.address, channel_options(server.address)) as channel,
    ):
        first = await client.predict(image)
        peak = await _capacity(client, image, seconds / 20)
        before, outcomes, waits = memory_mb(server, "VmHWM"), Counter(), []

        async def call():
            try:
                await client.predict(image)
                outcomes["answered"] += 1
            except ConceptServeError as error:
                outcomes[error.reason if error.retry_delay else "unclear"] += 1

        async def keep_correcting():
            check = health_pb2_grpc.HealthStub(channel).Check
            while True:
                asked = time.perf_counter()
                await client.intervene(first, {"first": "9"})
                waits.append(time.perf_counter() - asked)
                health = await check(health_pb2.HealthCheckRequest())
                assert health.status == health.SERVING
                await asyncio.sleep(0.05)

        async def flood():
            """Answers and calls a second. Calls leave on schedule, whatever became of the rest."""
            started, sent, earlier = time.perf_counter(), 0, outcomes["answered"]
            async with asyncio.TaskGroup() as tasks:
                correcting = tasks.create_task(keep_correcting())
                while (now := time.perf_counter() - started) < spell or not (
                    waits and outcomes["OVERLOADED"]
                ):
                    assert now < spell + PATIENCE_S, outcomes
                    while sent < 5 * peak * now:
                        tasks.create_task(call())
                        sent += 1
                    await asyncio.sleep(0.005)
                correcting.cancel()
            return (outcomes["answered"] - earlier) / (time.perf_counter() - started), sent / now

        def mark():
            done = server.metric("conceptserve_requests_total", rpc="Predict", status="OK")
            return done, cpu_ticks(server)

        # For the peak and for the flood: answers, and the server's CPU time.
        work = np.zeros((2, 2))
        # In turns, so that whatever else the machine does falls on both alike.
        turns, rates = max(1, round(seconds / 4)), []
        spell = seconds / turns / 2
        for _ in range(turns):
            marks = [mark()]
            peak = await _capacity(client, image, spell)
            marks.append(mark())
            rates.append((peak, *await flood()))
            work += np.diff([*marks, mark()], axis=0)
    peak, answered, offered = np.mean(rates, axis=0).tolist()
    assert outcomes.keys() == {"answered", "OVERLOADED"}, outcomes
    growth = memory_mb(server, "VmHWM") - before
    assert growth < 100
    return {
        "peak_per_s": round(peak),
        "offered_per_s": round(offered),
        "share_of_peak": round(answered / peak, 2),
        # The same, for each second of the server's CPU: leaves out what the callers take from it.
        "share_by_server_cpu": round(float(work[1, 0] * work[0, 1] / (work[0, 0] * work[1, 1])), 2),
        "intervene_p99_ms": round(1000 * np.percentile(waits, 99), 1),
        "peak_memory_growth_mb": growth,
    }


async def _capacity(client, image, seconds):
    """Answers a second, with the queue half full."""
    started = time.perf_counter()

    async def caller():
        count = 0
        while not count or time.perf_counter() - started < seconds:
            await client.predict(image)
            count += 1
        return count

    counts = await asyncio.gather(*(caller() for _ in range(QUEUE // 2)))
    return sum(counts) / (time.perf_counter() - started)
