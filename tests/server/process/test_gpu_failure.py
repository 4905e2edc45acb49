"""A GPU that fails while it serves. The CPU stands in for it."""

import os
import sys
import threading
from contextlib import suppress

import grpc
import pytest

from conceptserve import Client, ConceptServeError
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, server_process, wait_until
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

# Loaded by every Python process of the server. A failure lasts as long as its process.
FRAGILE_GPU = """
import os, pathlib
from conceptserve_runtime._onnx import cpu_session
from tests.support.pretend_gpu import pretend_gpu

def fragile_session(graph, tuning):
    session = cpu_session(graph, 1)

    def run(binding, options, run=session.run_with_iobinding):
        if pathlib.Path(__file__).with_name(f"broken-{os.getpid()}").exists():
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
        run(binding, options)

    session.run_with_iobinding = run
    return session

in_force = pretend_gpu(fragile_session)
"""


@pytest.fixture
def break_gpu(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(FRAGILE_GPU)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{ROOT}", prepend=os.pathsep)
    return lambda process_id: (tmp_path / f"broken-{process_id}").touch()


def assert_a_call_fails(server):
    with Client(server.address, retries=0) as client, pytest.raises(ConceptServeError) as raised:
        client.predict(picture())
    assert raised.value.reason == "DEVICE_UNAVAILABLE"


def test_a_lone_worker_ends_with_the_cause_so_that_it_is_restarted(image_bundle, break_gpu):
    with server_process(image_bundle, "--device", "cuda") as server:
        break_gpu(server.process.pid)
        assert_a_call_fails(server)
        assert server.process.wait(PATIENCE_S) == 1
        assert "illegal memory access" in server.log.splitlines()[-1]
        assert "Traceback" not in server.log


@pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")
def test_workers_turn_unready_and_are_replaced(image_bundle, break_gpu):
    with server_process(image_bundle, "--device", "cuda", "--workers", 2) as server:
        broken = server.workers()
        for worker in broken:
            break_gpu(worker)

        def both_have_ended():
            with Client(server.address, retries=0) as client, suppress(ConceptServeError):
                client.predict(picture())
            return server.metric("conceptserve_worker_deaths_total") == 2

        wait_until(both_have_ended)
        wait_until(server.is_ready)
        with Client(server.address) as client:
            assert client.predict(picture()).label
            assert client.get_model().device == "cuda"
        assert not set(broken) & set(server.workers())
        assert "illegal memory access" in server.log


def test_a_worker_is_unready_while_it_finishes_its_other_calls(image_bundle, break_gpu):
    with server_process(image_bundle, "--device", "cuda", drain_seconds=PATIENCE_S) as server:
        with grpc.insecure_channel(server.address) as channel:
            # A call whose request never arrives keeps the server draining.
            never = threading.Event()
            predict = channel.stream_unary("/conceptserve.v1.ConceptService/Predict")
            waiting = predict.future(iter(never.wait, True))
            assert channel.unary_unary("/conceptserve.v1.ConceptService/GetModel")(b"")
            assert server.is_ready()
            break_gpu(server.process.pid)
            assert_a_call_fails(server)
            wait_until(lambda: not server.is_ready())
            waiting.cancel()
            never.set()
        assert server.process.wait(PATIENCE_S) == 1


@pytest.mark.usefixtures("break_gpu")
def test_the_log_says_which_tunings_were_taken(image_bundle):
    with server_process(image_bundle, cuda_graphs=True) as server, Client(server.address) as client:
        assert client.predict(picture()).label
        assert "on cuda with CUDA graphs." in server.log
