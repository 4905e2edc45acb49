"""Callers who are slow, large or greedy. Each checks what it gets back."""

import io
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from urllib.parse import urlsplit

import grpc
import numpy as np
import tifffile
from PIL import Image

from benchmarks.scenarios.load import under_load
from benchmarks.serving.connections import Grpc
from conceptserve._results import read_failure
from conceptserve._transport import open_channel
from conceptserve.v1 import concept_service_pb2 as pb
from tests.support.pictures import saved
from tests.support.servers import PATIENCE_S, fetch, wait_until

SERVICE = "/conceptserve.v1.ConceptService/"


@cache
def noisy_png(side=1600):
    """At 1600 pixels a side, 7.7 MB."""
    pixels = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8)
    return saved(Image.fromarray(pixels))


@cache
def deep_tiff(side=10_000):
    """16-bit colour. At 10,000 pixels a side, a few megabytes decode to 600."""
    ramp = np.linspace(0, 65535, side).astype(np.uint16)
    samples = np.broadcast_to(ramp[None, :, None], (side, side, 3))
    tifffile.imwrite(
        file := io.BytesIO(), samples, photometric="rgb", compression="zlib", predictor=True
    )
    return file.getvalue()


@contextmanager
def stalled_uploads(server, count, size=2_000_000, rpc="Predict"):
    """Callers who send half of a request and fall silent. Yields what the server has told them."""
    half, told, ended = bytes(size // 2), [], threading.Event()

    def stall(link):
        try:
            link.send(None, half, withheld=len(half))
            link.receive()
        except OSError as error:
            told.extend([] if ended.is_set() else [str(error)])

    with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
        for _ in range(count):
            link = stack.enter_context(closing(Grpc(server.port, SERVICE + rpc, rpc == "Review")))
            pool.submit(stall, link)
        stack.callback(ended.set)
        yield told


@contextmanager
def idle_metrics_connections(server, count):
    """Connections that send nothing, or half of a request."""
    address = "127.0.0.1", urlsplit(server.metrics_url).port
    with ExitStack() as stack:
        for number in range(count):
            link = stack.enter_context(socket.create_connection(address, PATIENCE_S))
            link.sendall(b"GET /metr" * (number % 2))
        yield


@contextmanager
def probing(server):
    """Fails unless both probes say 200 throughout. Yields how long each pair of them took."""
    waits = []

    def probe(_):
        started = time.perf_counter()
        for path in ("/livez", "/readyz"):
            assert fetch(server.metrics_url.replace("/metrics", path)) == "200 OK\n"
        waits.append(time.perf_counter() - started)
        time.sleep(0.1)

    with under_load(probe, callers=1) as load:
        yield waits
        wait_until(lambda: waits or load.failures)


@contextmanager
def endless_batches(server, image, model="", check=lambda prediction: None):
    """One caller who sends batches of 256 without pause. Yields how its calls have ended."""
    request = pb.BatchPredictRequest(requests=[{"image": image, "model": model}] * 256)
    content, outcomes = request.SerializeToString(), Counter()
    with open_channel(grpc, server.address, {}) as channel:
        send = channel.unary_unary(
            SERVICE + "BatchPredict", None, pb.BatchPredictResponse.FromString
        )

        def one_batch(_):
            reply, outcome = _ask(send, content)
            outcomes[outcome] += 1
            if reply:
                assert [each.WhichOneof("result") for each in reply.results] == ["predict"] * 256
                check(reply.results[-1].predict.prediction)
            else:
                time.sleep(0.05)

        with under_load(one_batch, callers=1) as load:
            wait_until(lambda: outcomes or load.failures)
            yield outcomes


def all_at_once(server, image, callers, model="", check=lambda prediction: None):
    """Sends the picture on that many connections at one moment. Counts how the calls ended."""
    content = pb.PredictRequest(image=image, model=model).SerializeToString()
    together = threading.Barrier(callers)

    def caller(_):
        with open_channel(grpc, server.address, {}) as channel:
            send = channel.unary_unary(SERVICE + "Predict", None, pb.PredictResponse.FromString)
            with suppress(grpc.RpcError):  # Connects.
                channel.unary_unary(SERVICE + "ListModels")(b"", timeout=PATIENCE_S)
            together.wait(PATIENCE_S)
            reply, outcome = _ask(send, content)
        if reply:
            check(reply.prediction)
        return outcome

    with ThreadPoolExecutor(callers) as pool:
        return Counter(pool.map(caller, range(callers)))


def _ask(send, content):
    """The reply and "answered", or no reply and the reason of the status."""
    try:
        return send(content, timeout=PATIENCE_S), "answered"
    except grpc.RpcError as failure:
        return None, read_failure(failure, "the server", PATIENCE_S).reason
