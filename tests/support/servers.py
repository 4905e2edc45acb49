"""Real servers on loopback: the command in a process, or its gRPC server in the test's own loop."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import grpc
from prometheus_client.parser import text_string_to_metric_families

from conceptserve import AsyncClient
from conceptserve.v1 import open_inference_pb2 as oip
from conceptserve_server import Settings
from conceptserve_server._process._ports import Endpoint
from conceptserve_server._telemetry._metrics import Metrics
from conceptserve_server._worker import listening

COMMAND = [sys.executable, "-m", "conceptserve_cli"]
# Only a hung test ever waits this long.
PATIENCE_S = 120


@dataclass
class ServerProcess:
    process: subprocess.Popen
    log_file: Path
    address: str = ""
    metrics_url: str = ""
    #: With `http_port=0`: such as "http://127.0.0.1:41234".
    http_url: str = ""

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    def wait_for_log(self, pattern):
        def found():
            ended = self.process.poll() is not None
            match = re.search(pattern, self.log)
            assert match or not ended, f"The server ended:\n{self.log}"
            return match

        return wait_until(found)

    def workers(self):
        """The ids of its worker processes."""
        parent = self.process.pid
        children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
        return [int(c) for c in children if "spawn_main" in Path(f"/proc/{c}/cmdline").read_text()]

    def is_ready(self):
        try:
            return bool(fetch(self.metrics_url.replace("/metrics", "/readyz")))
        except urllib.error.HTTPError:
            return False

    def samples(self):
        families = text_string_to_metric_families(fetch(self.metrics_url))
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples()
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def server_process(*arguments, **settings):
    """Runs `conceptserve serve` on free ports. `settings` go in its environment."""
    settings = {"port": 0, "metrics_port": 0} | settings
    variables = {f"CONCEPTSERVE_SERVE_{key.upper()}": str(value) for key, value in settings.items()}
    with (
        tempfile.NamedTemporaryFile() as log,
        background(
            *COMMAND, "serve", *arguments, stderr=log, env=os.environ | variables
        ) as process,
    ):
        server = ServerProcess(process, Path(log.name))
        server.address = server.wait_for_log(r"Serving gRPC on ([^\s\"]+)[\n\"]")[1]
        server.metrics_url = server.wait_for_log(r"Metrics on ([^\s\"]+)[\n\"]")[1]
        if served := re.search(r"Serving HTTP on ([^\s\"]+)", server.log):
            server.http_url = served[1]
        yield server


@asynccontextmanager
async def server_in_loop(*engines, **settings):
    """A client and the server's metrics. For tests that hold or watch the engine's stages."""
    metrics = Metrics()
    async with (
        listening(engines, Endpoint("127.0.0.1", 0), Settings(**settings), metrics) as bound,
        AsyncClient(str(bound.grpc), timeout=PATIENCE_S, retries=0) as client,
    ):
        yield client, metrics.registry


@contextmanager
def dead_address():
    """A port of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    """For a program that cannot be told to pick its own."""
    with dead_address() as address:
        return int(address.rpartition(":")[2])


def fetch(url):
    """A page on loopback, whatever proxy the environment names."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url, timeout=PATIENCE_S) as page:
        return page.read().decode()


class HttpReply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def reason(self):
        """Of an error."""
        return self.json["details"][0]["debug"]["reason"]


def http_request(server, method, path, body=None, headers=None, tls=None):
    """Sends one request to a server's `--http-port`. `tls` is an `ssl.SSLContext`."""
    port = urllib.parse.urlsplit(server.http_url).port
    if tls:
        connection = http.client.HTTPSConnection("localhost", port, timeout=PATIENCE_S, context=tls)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
    with closing(connection):
        connection.request(method, path, body, headers or {})
        reply = connection.getresponse()
        return HttpReply(reply.status, reply.headers, reply.read())


def http_rpc(server, rpc, request=None, key=None, headers=None, tls=None):
    """Calls a unary RPC with JSON."""
    sent = {"Content-Type": "application/json"} | (headers or {})
    sent |= {"Authorization": f"Bearer {key}"} if key else {}
    path = f"/conceptserve.v1.ConceptService/{rpc}"
    return http_request(server, "POST", path, json.dumps(request or {}), sent, tls)


@contextmanager
def background(*command, **options):
    """Runs a program for as long as the block."""
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_S)
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


def model_infer(address, tensor, content, **parameters):
    """The Open Inference Protocol's reply to one BYTES tensor, with the state as its output."""
    request = oip.InferRequest(outputs=[{"name": "state"}])
    request.inputs.add(name=tensor, datatype="BYTES", contents={"bytes_contents": [content]})
    for name, value in parameters.items():
        request.parameters[name].string_param = value
    with grpc.insecure_channel(address) as channel:
        call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        return oip.InferResponse.FromString(call(request.SerializeToString(), timeout=PATIENCE_S))
