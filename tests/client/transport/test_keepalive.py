"""Connections that die without a word, through a proxy on loopback that goes silent."""

import asyncio
import select
import socket
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest

from conceptserve import AsyncClient, Client, ConceptServeError
from conceptserve_runtime._decision._engine import Engine
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_in_loop

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
SETTINGS, PING, GO_AWAY, ACK = 4, 6, 7, 1
# Far more than the patched pings need, and less than gRPC's own minute for a ping's answer.
LIMIT_S = 20


class Proxy:
    """Passes connections on to a server, until `drop` makes the open ones swallow everything."""

    def __init__(self, target):
        self._target = ("127.0.0.1", int(target.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.connections = 0
        self.server_hung_up = threading.Event()
        self._peers, self._upstream, self._silent, self._open = {}, set(), set(), True

    def drop(self):
        self._silent = set(self._peers)

    def run(self):
        with self._listener, ExitStack() as sockets:
            while self._open:
                for ready in select.select([self._listener, *self._peers], [], [], 0.02)[0]:
                    if ready is self._listener:
                        near = sockets.enter_context(ready.accept()[0])
                        far = sockets.enter_context(socket.create_connection(self._target))
                        self._peers = self._peers | {near: far, far: near}
                        self._upstream.add(far)
                        self.connections += 1
                    else:
                        self._pass_on(ready)

    def stop(self):
        self._open = False

    def _pass_on(self, source):
        data, peer = b"", self._peers[source]
        with suppress(OSError):
            data = source.recv(1 << 16)
        if not data:
            self._peers = {a: b for a, b in self._peers.items() if a is not source}
            if source in self._upstream:
                self.server_hung_up.set()
        if source not in self._silent:
            with suppress(OSError):
                peer.sendall(data) if data else peer.shutdown(socket.SHUT_WR)


@contextmanager
def proxy_to(address):
    proxy = Proxy(address)
    thread = threading.Thread(target=proxy.run)
    thread.start()
    try:
        yield proxy
    finally:
        proxy.stop()
        thread.join()


@pytest.fixture
def proxy(server, monkeypatch):
    for name in ("_PING_INTERVAL_MS", "_PING_TIMEOUT_MS"):
        monkeypatch.setattr(f"conceptserve._transport._channel.{name}", 600)
    with proxy_to(server.address) as running:
        yield running


@pytest.fixture(params=["blocking", "async"])
def get_model(request, proxy):
    """GetModel, on one client that has connected through the proxy."""
    if request.param == "blocking":
        with Client(proxy.address) as client:
            client.get_model()
            yield client.get_model
        return

    async def connect():
        client = AsyncClient(proxy.address)
        await client.get_model()
        return client

    with asyncio.Runner() as runner:
        client = runner.run(connect())
        yield lambda **options: runner.run(client.get_model(**options))
        runner.run(client.close())


def test_a_call_on_a_dead_connection_is_answered_on_a_new_one(proxy, get_model):
    proxy.drop()
    assert (get_model(timeout=LIMIT_S).name, proxy.connections) == ("cells", 2)


def test_a_client_whose_calls_are_shorter_than_a_ping_recovers(proxy, get_model):
    proxy.drop()
    for _ in range(5 * LIMIT_S):
        with suppress(ConceptServeError):
            assert get_model(timeout=0.2).name == "cells"
            return
    pytest.fail("The client kept its dead connection.")


def test_a_stream_on_a_dead_connection_breaks_and_a_new_one_works(proxy):
    with Client(proxy.address, timeout=LIMIT_S) as client:
        with client.stream() as stream:
            first = stream.predict(picture()).result()
            proxy.drop()
            assert stream.intervene(first, {}).exception(LIMIT_S).code.name == "UNAVAILABLE"
        with client.stream() as stream:
            assert stream.intervene(first, {}).result().label == first.label


def frame(kind, flags=0, payload=b""):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + bytes(4) + payload


def test_the_server_answers_a_ping_a_second_from_a_caller_with_no_call(server):
    with (
        socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as link,
        link.makefile("rb") as received,
    ):
        link.sendall(PREFACE + frame(SETTINGS) + frame(SETTINGS, ACK))
        for pause in (0, 0.9, 0.9, 0.9, 0):  # gRPC's own policy hangs up at the fourth.
            time.sleep(pause)
            link.sendall(frame(PING, 0, bytes(8)))
            head = b""
            while head[3:5] != bytes([PING, ACK]):
                head = received.read(9)
                assert head[3] != GO_AWAY
                received.read(int.from_bytes(head[:3]))


IDLE_CLIENT = """
import sys, time
from conceptserve import Client

with Client(sys.argv[1], retries=0) as client:
    client.get_model()
    time.sleep(2.5)
    client.get_model()
"""


@pytest.mark.slow
def test_the_server_frees_a_dead_connection_and_keeps_an_idle_one(image_bundle, monkeypatch):
    real = grpc.aio.server
    shorter = {
        "grpc.keepalive_time_ms": 300,
        "grpc.keepalive_timeout_ms": 1000,
        "grpc.http2.ping_timeout_ms": 1000,
    }
    monkeypatch.setattr(
        "grpc.aio.server",
        lambda options: real(options=[(k, shorter.get(k, v)) for k, v in options]),
    )

    async def scenario():
        async with server_in_loop(Engine(image_bundle)) as (direct, _):
            with proxy_to(direct._address) as idle, proxy_to(direct._address) as dead:
                # In a process of its own, where nothing else reads gRPC's sockets for it.
                command = sys.executable, "-c", IDLE_CLIENT, idle.address
                process = await asyncio.create_subprocess_exec(*command)
                async with AsyncClient(dead.address) as client:
                    await client.get_model()
                    dead.drop()
                    is_freed = await asyncio.to_thread(dead.server_hung_up.wait, LIMIT_S)
                return is_freed, await process.wait(), idle.connections

    assert asyncio.run(scenario()) == (True, 0, 1)
