"""What a request leaves behind once it has its reply: nothing that no queue counts."""

import asyncio
import ctypes
import gc
import os
import platform
import subprocess
import sys
import tracemalloc
from contextlib import closing, suppress

import grpc
import pytest

from benchmarks.scenarios.troubles import SERVICE
from benchmarks.serving.connections import Grpc
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime._decision import Engine
from conceptserve_server._call import Call, RetryableError
from conceptserve_server._process import Settings
from conceptserve_server._queues import AdmissionQueue, Uploads
from conceptserve_server._worker import run_loop
from tests.support.bundles import picture
from tests.support.servers import server_in_loop, wait_until

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc's allocator")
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


def heap_in_use():
    fields = [(str(number), ctypes.c_size_t) for number in range(10)]
    ask = ctypes.CDLL(None).mallinfo2
    ask.restype = type("Mallinfo", (ctypes.Structure,), {"_fields_": fields})
    return getattr(ask(), "4") + getattr(ask(), "7")  # In mappings of their own, and in the heap.


@needs_glibc
def test_a_message_that_arrives_for_a_dropped_upload_is_freed():
    uploads, size = Uploads(AdmissionQueue(1, 1), Settings()), 3_000_000

    async def drop_and_let_it_arrive(_, context):
        call = Call("Predict", None)
        asyncio.get_running_loop().call_soon(uploads.drop, call, uploads.inputs.overloaded())
        with pytest.raises(RetryableError):
            await uploads.read(call, context.read)
        await asyncio.sleep(0.05)
        return b""

    async def scenario():
        server, method = grpc.aio.server(), grpc.stream_unary_rpc_method_handler
        routes = grpc.method_handlers_generic_handler("s", {"m": method(drop_and_let_it_arrive)})
        server.add_generic_rpc_handlers([routes])
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        before = heap_in_use()
        async with grpc.aio.insecure_channel(address) as channel:
            for _ in range(20):
                await channel.unary_unary("/s/m")(bytes(size))
        await server.stop(0)
        return heap_in_use() - before

    assert asyncio.run(scenario()) < 4 * size


@pytest.mark.parametrize("run", [asyncio.run, run_loop])
@pytest.mark.parametrize("order", ["ac", "ca", "c a", "fc", "cf", "c f", "a", "f", "cc a"])
def test_a_read_runs_to_its_end_whenever_its_caller_is_cancelled(run, order):
    """In `order`: the message arrives, the read fails, the caller is cancelled, a turn passes."""
    ends = []

    async def read(arrival):
        try:
            return await arrival
        finally:
            ends.append(arrival.done() and not arrival.cancelled())

    async def scenario():
        uploads, arrival = Uploads(AdmissionQueue(1, 1), Settings()), asyncio.Future()
        caller = asyncio.create_task(uploads.read(Call("Predict", None), lambda: read(arrival)))
        steps = {"a": lambda: arrival.set_result(b"sent"), "c": caller.cancel}
        steps["f"] = lambda: arrival.set_exception(ConnectionError())
        for step in f" {order}  ":
            steps[step]() if step in steps else await asyncio.sleep(0)
        assert (ends, caller.cancelled()) == ([True], "c" in order)
        if order == "a":
            assert caller.result() == b"sent"
        elif order == "f":
            assert isinstance(caller.exception(), ConnectionError)

    run(scenario())


BURST = """
import re, threading
from conceptserve_runtime._common import return_free_memory, share_one_heap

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


@pytest.mark.slow
@needs_glibc
def test_what_threads_have_freed_goes_back_unless_the_operator_asks_for_arenas():
    def kept_mb(**variables):
        plain = {name: value for name, value in os.environ.items() if "MALLOC" not in name}
        return float(subprocess.check_output([sys.executable, "-c", BURST], env=plain | variables))

    assert kept_mb() < 5 < kept_mb(MALLOC_ARENA_MAX="16")
