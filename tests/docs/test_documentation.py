"""Runs the examples of docs/api.md against `conceptserve serve`, as they are written."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from conceptserve_server import Settings
from tests.support.environments import run
from tests.support.servers import server_process
from tests.support.tools import ROOT, require_tool

pytestmark = pytest.mark.slow

API = (ROOT / "docs/api.md").read_text("utf-8")
SERVING = (ROOT / "docs/serving.md").read_text("utf-8")


@pytest.fixture(scope="module")
def demo_server():
    with server_process() as running:
        yield running


@pytest.fixture
def examples(demo_server, tmp_path, monkeypatch):
    """Reads the page's blocks of one language, after the first `sh` block has made the image."""
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def read(language):
        blocks = re.findall(f"```{language}\n(.*?)```", API, re.DOTALL)
        return [code.replace("localhost:50051", demo_server.address) for code in blocks]

    run("bash", "-ec", read("sh")[0], cwd=tmp_path)
    return read


def test_the_python_example(examples, tmp_path):
    assert run(sys.executable, "-c", examples("python")[0], cwd=tmp_path).endswith(" 1.0\n")


def test_the_other_python_examples(examples, tmp_path):
    programs = [code for code in examples("python")[1:] if "digits.png" in code]
    output = run(sys.executable, "-c", "\n".join(programs), cwd=tmp_path)
    labels, reason, message = output.splitlines()
    assert labels.count("18") == 10
    assert reason == "UNKNOWN_CONCEPT"
    assert "'first'" in message


def test_the_command_example(examples, demo_server, tmp_path):
    command = f"{examples('sh')[1].strip()} --address {demo_server.address}"
    output = run("bash", "-ec", command, cwd=tmp_path)
    assert "1.00  first::9" in output
    assert "Check next" in output


def test_the_grpcurl_example(examples, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(require_tool("grpcurl")).parent), prepend=os.pathsep)
    reply = json.loads(run("bash", "-euo", "pipefail", "-c", examples("bash")[0], cwd=tmp_path))
    concepts = {entry["name"]: entry["probability"] for entry in reply["prediction"]["concepts"]}
    assert (concepts["first::9"], concepts["first::0"]) == (1, 0)


def test_every_setting_and_metric_is_documented(demo_server):
    names = {sample.name for sample in demo_server.samples() if "_created" not in sample.name}
    metrics = {re.sub("_(bucket|count|sum)$", "", name) for name in names}
    assert [name for name in {*Settings.model_fields, *metrics} if f"`{name}`" not in SERVING] == []
