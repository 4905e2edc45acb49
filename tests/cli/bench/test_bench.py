import asyncio
import json
import time

import pytest
from PIL import Image

from conceptserve.v1.concept_service_pb2 import PredictRequest
from conceptserve_cli._bench._load import LoadStep, Measurements, Target, _Sender
from conceptserve_cli._bench._report import failures, summarise
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, dead_address

BRIEFLY = ("--duration", 0.4, "--warmup", 0, "--timeout", PATIENCE_S)


def test_a_fixed_rate_sends_its_schedule_from_all_processes(run_command, server, tmp_path):
    (tmp_path / "cell.png").write_bytes(picture())
    (tmp_path / "notes.txt").write_text("Not an image.")
    plot = tmp_path / "load.png"
    before = server.metric("conceptserve_requests_total", rpc="Intervene", status="OK")
    flags = ["--rate", "49,99", "--processes", 2, "--json", "--plot", plot, *BRIEFLY]
    finished = run_command("bench", tmp_path, "--address", server.address, *flags)

    assert finished.code == 0
    steps = [step["rpcs"] for step in json.loads(finished.out)["steps"]]
    assert [sum(rpc["requests"] for rpc in step.values()) for step in steps] == [20, 40]
    counted = server.metric("conceptserve_requests_total", rpc="Intervene", status="OK") - before
    assert counted == sum(step["Intervene"]["requests"] for step in steps) > 0
    assert all(0 < rpc["p50_ms"] <= rpc["p99_ms"] for step in steps for rpc in step.values())
    assert Image.open(plot).width > 500


def test_a_threshold_sets_the_exit_code(run_command, folder_server):
    flags = ["--model", "patients", "--concurrency", 2, "--intervene", 0, "--processes", 1]
    flags += ["--max-p99", 0.001, "--min-throughput", 1e9, *BRIEFLY, "--duration", 1]
    finished = run_command("bench", "--address", folder_server.address, *flags)
    assert finished.code == 1
    assert "2 in flight" in finished.out
    assert "Intervene" not in finished.out
    assert "--max-p99" in finished.err
    assert "--min-throughput" in finished.err
    assert "--max-errors" not in finished.err


def sent(server, requests, step, start):
    async def scenario():
        sender = _Sender(Target(server.address, PATIENCE_S, {}), requests, 0, 0, 1)
        return await sender.run(step, start)

    return summarise(step, [asyncio.run(scenario())])


def test_errors_are_counted_by_status_and_the_warm_up_is_not(server):
    result = sent(server, {"Predict": [b""]}, LoadStep(0.1, 0.1, rate=93), time.time())
    assert result.rpcs["Predict"].errors == {"INVALID_ARGUMENT": 9}
    assert (result.throughput, result.rpcs["Predict"].p99_ms) == (0, None)
    assert "9 of 9 requests failed" in failures([result], None, None, 0.5)[0]
    assert failures([result], None, None, 1) == []


def test_latency_counts_from_the_scheduled_start_and_lateness_is_flagged(server):
    requests = {"Predict": [PredictRequest(image=picture()).SerializeToString()]}
    result = sent(server, requests, LoadStep(0, 0.1, rate=45), time.time() - 5)
    assert result.rpcs["Predict"].p50_ms > 4900
    assert result.tool_limited


def test_a_busy_sender_is_flagged_and_an_empty_step_fails():
    step = LoadStep(0, 1, callers=1)
    assert summarise(step, [Measurements(busy=0.1), Measurements(busy=0.95)]).tool_limited
    assert not (idle := summarise(step, [Measurements(busy=0.1)])).tool_limited
    assert "no request was measured" in failures([idle], None, None, 0)[0]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--rate", 5, "--concurrency", 2], 2, "not both"),
        (["--concurrency", "1,many"], 2, "such as 1,4,16"),
        (["--rate", 0], 2, "--rate is from"),
        (["--duration", "nan"], 2, "--duration is from"),
        (["--plot", "missing/load.png"], 2, "folder that exists"),
        (["--mode", "fast"], 1, "The mode is one of"),
        (["--model", "absent"], 1, "absent"),
        (["missing.png"], 1, "no file or folder missing.png"),
        ([__file__], 1, "no input that the model 'cells' takes"),
    ],
)
def test_bad_input_is_named_before_any_load(run_command, server, arguments, code, words):
    finished = run_command("bench", "--address", server.address, *arguments)
    assert (finished.code, finished.out) == (code, "")
    assert words in finished.err


def test_no_server_is_an_error_and_not_a_table(run_command):
    with dead_address() as address:
        finished = run_command("bench", "--address", address)
    assert (finished.code, finished.out) == (1, "")
    assert address in finished.err
