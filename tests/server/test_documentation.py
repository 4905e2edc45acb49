"""Runs the examples of docs/api.md against `conceptserve serve`, as they are written."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from conceptserve_server import Settings
from tests.support.bundles import picture
from tests.support.environments import run
from tests.support.servers import server_process
from tests.support.tools import ROOT, require_tool

SERVING = (ROOT / "docs/serving.md").read_text()


@pytest.fixture(scope="module")
def demo_server():
    with server_process() as running:
        yield running


@pytest.fixture
def example(demo_server, tmp_path):
    (tmp_path / "digits.png").write_bytes(picture())

    def read(language):
        code = re.search(f"```{language}\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
        return code[1].replace("localhost:50051", demo_server.address)

    return read


def test_the_python_example(example, tmp_path):
    assert run(sys.executable, "-c", example("python"), cwd=tmp_path).endswith(" 1.0\n")


def test_the_grpcurl_example(example, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(require_tool("grpcurl")).parent), prepend=os.pathsep)
    reply = json.loads(run("bash", "-euo", "pipefail", "-c", example("bash"), cwd=tmp_path))
    concepts = {entry["name"]: entry["probability"] for entry in reply["prediction"]["concepts"]}
    assert (concepts["first::9"], concepts["first::0"]) == (1, 0)


def test_every_setting_and_metric_is_documented(demo_server):
    names = {sample.name for sample in demo_server.samples() if "_created" not in sample.name}
    metrics = {re.sub("_(bucket|count|sum)$", "", name) for name in names}
    assert [name for name in {*Settings.model_fields, *metrics} if f"`{name}`" not in SERVING] == []
