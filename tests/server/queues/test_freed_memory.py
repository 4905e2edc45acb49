"""What a request leaves behind once it has its reply: nothing that no queue counts."""

import asyncio
import gc
import os
import platform
import subprocess
import sys
import tracemalloc
from contextlib import closing, suppress

import pytest

from benchmarks.scenarios.troubles import SERVICE
from benchmarks.serving.connections import Grpc
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision import Engine
from tests.support.bundles import picture
from tests.support.servers import server_in_loop, wait_until

REQUESTS = {
    "Predict": lambda image: pb.PredictRequest(image=image),
    "BatchPredict": lambda image: pb.BatchPredictRequest(requests=[{"image": image}] * 2),
    "Review": lambda image: pb.ReviewRequest(predict={"image": image}),
}


@pytest.fixture
def traced_and_uncollected():
    """An idle server may not collect cycles for hours, so no request may wait in one."""
    gc.disable()
    tracemalloc.start()
    yield
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize("rpc", REQUESTS)
@pytest.mark.parametrize("side", [200, 1000], ids=["by the encoder", "by a decoder"])
@pytest.mark.parametrize("is_whole", [True, False], ids=["answered", "refused"])
def test_nothing_is_kept_of_an_image(image_bundle, rpc, side, is_whole, request):
    image = picture(side=side)[: None if is_whole else -5000]
    content, engine = REQUESTS[rpc](image).SerializeToString(), Engine(image_bundle)

    def is_freed():
        made = tracemalloc.take_snapshot().traces
        return not any(len(image) <= each.size < len(image) + 100 for each in made)

    def send_and_stay(port):
        with closing(Grpc(port, SERVICE + rpc, streamed=rpc == "Review")) as link:
            link.send(None, content)
            reply = b"IMAGE_TRUNCATED"
            with suppress(ConnectionError):  # A status with no reply.
                ((_, reply),) = link.receive()
            assert (b"IMAGE_TRUNCATED" not in reply) == is_whole
            wait_until(is_freed)

    async def scenario():
        async with server_in_loop(engine) as (client, _):
            request.getfixturevalue("traced_and_uncollected")
            await asyncio.to_thread(send_and_stay, int(client._address.rpartition(":")[2]))

    asyncio.run(scenario())


BURST = """
import re, threading
from conceptserve_server._process import return_free_memory, share_one_heap

def resident_mb():
    return int(re.search(r"RssAnon:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024

def burst():
    for _ in range(2):  # glibc keeps a block once it has seen one of its size freed.
        b"x" * 20_000_000
    together.wait()

share_one_heap()
before, together = resident_mb(), threading.Barrier(4)
threads = [threading.Thread(target=burst) for _ in range(4)]
[each.start() for each in threads], [each.join() for each in threads]
return_free_memory()
print(resident_mb() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no arenas")
def test_what_threads_have_freed_goes_back_unless_the_operator_asks_for_arenas():
    def kept_mb(**variables):
        plain = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
        return float(subprocess.check_output([sys.executable, "-c", BURST], env=plain | variables))

    assert kept_mb() < 5 < kept_mb(MALLOC_ARENA_MAX="16")
