"""The client alone, on the oldest protobuf and grpcio that it supports. Needs a package index."""

import json
import tomllib

import pytest

from tests.support.bundles import picture
from tests.support.environments import Environment, build_wheel
from tests.support.tools import ROOT

pytestmark = pytest.mark.slow

PINS = ROOT / "proto/requirements.txt"
SESSION = """
import asyncio, gc, json, sys
from conceptserve import AsyncClient, Client, ConceptServeError

address, image = sys.argv[1:]
with Client(address) as client:
    first = client.predict(image)

async def correct():
    async with AsyncClient(address) as client:
        try:
            await client.intervene(first, {"nucleus": True})
        except ConceptServeError as error:
            return error.reason, (await client.intervene(first, {"cell_size": "big"})).concepts

print(json.dumps(asyncio.run(correct())))
gc.collect()  # grpcio 1.66 can hang if it has to stop its asyncio thread while Python exits.
"""


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("oldest"))
    wheel = build_wheel(ROOT / "client", tmp_path_factory.mktemp("wheel"))
    environment.install(wheel, "--requirement", PINS)
    return environment


def test_it_talks_to_todays_server(oldest, server, client, tmp_path):
    (image := tmp_path / "cell.png").write_bytes(picture())
    reason, concepts = json.loads(oldest.run("python", "-c", SESSION, server.address, image))
    assert reason == "UNKNOWN_CONCEPT"
    assert concepts == client.intervene(client.predict(image), {"cell_size": "big"}).concepts


def test_it_declares_the_tested_versions_and_brings_nothing_heavy(oldest):
    installed, declared, whole = oldest.packages(), project(ROOT / "client"), project(ROOT)
    assert {f"{name}>={installed[name]}" for name in ("grpcio", "protobuf")} < set(
        declared["dependencies"]
    )
    assert set(declared["dependencies"]) < set(whole["dependencies"])
    assert declared["version"] == whole["version"]
    assert "numpy" not in installed


def test_the_committed_stubs_match_the_proto(oldest, tmp_path):
    outputs = [f"--{kind}_out={tmp_path}" for kind in ("python", "pyi", "grpc_python")]
    protos = (ROOT / "proto").rglob("*.proto")
    oldest.run("python", "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos)
    (tmp_path / "conceptserve/v1/open_inference_pb2_grpc.py").unlink()  # As `make stubs` does.

    def stubs(folder):
        return {path.name: path.read_text() for path in folder.glob("conceptserve/v1/*_pb2*")}

    assert stubs(ROOT / "client") == stubs(tmp_path), "Run `make stubs`."
