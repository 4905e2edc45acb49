import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE

import pytest

from benchmarks.scenarios.troubles import idle_metrics_connections
from conceptserve import Client, ConceptServeError
from tests.support.bundles import picture
from tests.support.servers import (
    COMMAND,
    PATIENCE_S,
    background,
    is_listening,
    server_process,
    wait_until,
)

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="--workers needs Linux")

# Loaded by every Python process of the server: holds the encoder until a file appears.
HOLD_THE_ENCODER = """
import pathlib, time
from conceptserve_runtime._decision import Engine

def held(self, batch, encode=Engine.encode, folder=pathlib.Path(__file__).parent):
    if batch[0].digest == "0" * 64:  # The server's warm-up.
        return encode(self, batch)
    (folder / "entered").touch()
    for _ in range(6000):
        if (folder / "released").exists():
            break
        time.sleep(0.02)
    return encode(self, batch)

Engine.encode = held
"""


def test_it_binds_loopback_and_says_which_device_it_took(server):
    assert server.address.startswith("127.0.0.1:")
    assert server.metrics_url.startswith("http://127.0.0.1:")
    with Client(server.address) as client:
        assert f"on {client.get_model().device}." in server.log


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=linux_only)])
def test_sigterm_finishes_the_calls_in_flight(image_bundle, tmp_path, monkeypatch, workers):
    (tmp_path / "sitecustomize.py").write_text(HOLD_THE_ENCODER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with (
        server_process(image_bundle, "--workers", workers) as server,
        Client(server.address, retries=0, timeout=PATIENCE_S) as client,
        ThreadPoolExecutor() as pool,
    ):
        in_flight = pool.submit(client.predict, picture())
        wait_until((tmp_path / "entered").exists)
        server.process.terminate()
        wait_until(lambda: not is_listening(server.port))
        with pytest.raises(ConceptServeError, match="No server answers"):
            Client(server.address, retries=0).list_models()
        (tmp_path / "released").touch()

        assert in_flight.result().label
        assert server.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in server.log


@pytest.mark.slow
@linux_only
def test_workers_share_the_port_sum_their_metrics_and_end_with_their_parent(
    image_bundle, run_command
):
    with server_process(image_bundle, "--workers", 2) as server:
        with Client(server.address) as client:
            first = client.predict(picture())
        # Each connection goes to either worker, so 24 reach both.
        for _ in range(24):
            with Client(server.address) as client:
                assert client.intervene(first, {}) == first
        assert server.metric("conceptserve_requests_total", rpc="Intervene", status="OK") == 24
        assert server.metric("conceptserve_corrections_total", concept="granularity") == 0

        second = run_command("serve", image_bundle, "--port", server.port, "--workers", 2)
        assert "Address already in use" in second.err

        server.process.kill()
        wait_until(lambda: not is_listening(server.port))


@pytest.mark.slow
@linux_only
def test_dead_workers_are_replaced(image_bundle):
    with server_process(image_bundle, "--workers", 2) as server:
        assert server.is_ready()
        workers = server.workers()
        for worker in workers:
            os.kill(worker, signal.SIGKILL)
        wait_until(lambda: server.metric("conceptserve_worker_deaths_total") == 2)
        wait_until(server.is_ready)
        with Client(server.address) as client:
            assert client.predict(picture()).label
        assert f"Worker {workers[0]} ended with exit code -9" in server.log


def test_an_idle_stream_does_not_hold_up_stopping(image_bundle):
    with (
        server_process(image_bundle, drain_seconds=3600) as server,
        Client(server.address) as client,
        client.stream() as stream,
    ):
        first = stream.predict(picture()).result()
        server.process.terminate()
        assert server.process.wait(PATIENCE_S) == 0
        with pytest.raises(ConceptServeError, match="shutting down"):
            stream.intervene(first, {}).result()
        assert "Traceback" not in server.log


# Loaded by every Python process of the server: takes its time at one step of the start.
HOLD_THE_START = """
import pathlib, sys, time

def hold(event, arguments, folder=pathlib.Path(__file__).parent):
    if event == {event!r} and str(arguments[0]).endswith({subject!r}):
        (folder / "entered").touch()
        time.sleep({seconds})

sys.addaudithook(hold)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize(
    ("event", "subject", "seconds", "workers"),
    [
        ("import", "conceptserve_server", 0.5, 1),
        ("open", "head.onnx", 3600, 1),
        ("open", "audit.jsonl", 3600, 1),
        pytest.param("open", "head.onnx", 3600, 2, marks=linux_only),
    ],
)
def test_a_stop_during_the_start_ends_it_cleanly(
    image_bundle, tmp_path, monkeypatch, stop, event, subject, seconds, workers
):
    hold = HOLD_THE_START.format(event=event, subject=subject, seconds=seconds)
    (tmp_path / "sitecustomize.py").write_text(hold)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    flags = ["--port", 0, "--metrics-port", 0, "--workers", workers, "--set", "drain_seconds=3600"]
    flags += ["--audit-log", tmp_path / "audit.jsonl"]
    with background(*COMMAND, "serve", image_bundle, *flags, stderr=PIPE, text=True) as server:
        wait_until((tmp_path / "entered").exists)
        server.send_signal(stop)
        log = server.communicate(timeout=PATIENCE_S)[1]
    assert (server.returncode, log) == (0, "Stopped.\n")


@linux_only
def test_idle_connections_to_the_metrics_port_cost_no_threads_and_few_files(server):
    def count(kind):
        return len(list(Path(f"/proc/{server.process.pid}/{kind}").iterdir()))

    threads, files = count("task"), count("fd")
    with idle_metrics_connections(server, 300):
        assert server.is_ready()
        assert count("task") < threads + 20
        wait_until(lambda: count("fd") < files + 150)
