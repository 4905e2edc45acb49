import json
import os
import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest

from conceptserve import Client
from conceptserve._transport._channel import open_channel
from conceptserve.v1 import open_inference_pb2 as oip
from tests.support.bundles import ROW, make_bundle, picture
from tests.support.environments import Environment, run
from tests.support.servers import server_process
from tests.support.tools import ROOT, require_tool

CORRECTIONS = {"granularity": "yes", "cell_size": "big"}


@pytest.fixture
def agrees(client, tmp_path):
    """Checks an example's two lines about `cell.png` against our own client."""
    (tmp_path / "cell.png").write_bytes(picture())

    def check(output):
        first = client.predict(picture())
        expected = first, client.intervene(first, CORRECTIONS)
        for line, answer in zip(map(json.loads, output.splitlines()), expected, strict=True):
            assert line["label"] == answer.label
            assert line["concepts"] == pytest.approx(answer.concepts, abs=1e-6)

    return check


FIRST_CALLS = """
import json, sys, tritonclient.grpc

client = tritonclient.grpc.InferenceServerClient(sys.argv[1])
assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("cells")
assert not client.is_model_ready("nothing")
try:
    client.get_model_config("nothing")
except tritonclient.grpc.InferenceServerException as error:
    assert error.status() == "StatusCode.NOT_FOUND", error
else:
    sys.exit("An unknown model has a configuration.")
print(json.dumps([
    client.get_server_metadata(as_json=True),
    client.get_model_repository_index(as_json=True),
    client.get_model_config("cells", as_json=True)["config"],
]))
"""


@pytest.mark.slow
def test_tritonclient_looks_around_predicts_and_intervenes(server, agrees, tmp_path):
    environment = Environment(tmp_path / "triton")
    environment.install("tritonclient[grpc]")
    example = ROOT / "examples/triton_client.py"
    arguments = (server.address, "cells", tmp_path / "cell.png", json.dumps(CORRECTIONS))
    agrees(environment.run("python", example, *arguments))

    about, index, config = json.loads(environment.run("python", "-c", FIRST_CALLS, server.address))
    assert (about["name"], about["extensions"]) == ("conceptserve", ["model_configuration"])
    assert index == {"models": [{"name": "cells", "state": "READY"}]}
    assert (config["name"], config["platform"]) == ("cells", "onnx_onnxv1")
    assert config["input"] == [
        {"name": name, "data_type": "TYPE_STRING", "dims": ["1"], "optional": True}
        for name in ("image", "state", "corrections")
    ]
    assert config["output"][:3] == [
        {"name": "label", "data_type": "TYPE_STRING", "dims": ["1"]},
        {"name": "probabilities", "data_type": "TYPE_FP32", "dims": ["3"]},
        {"name": "concepts", "data_type": "TYPE_FP32", "dims": ["6"]},
    ]
    # Our stubs and its own can share a process.
    both = (
        "import tritonclient.grpc, sys; sys.path.insert(0, sys.argv[1]); import open_inference_pb2"
    )
    environment.run("python", "-B", "-c", both, ROOT / "client/conceptserve/v1")


@pytest.mark.slow
def test_node_needs_only_the_proto(server, agrees, tmp_path, monkeypatch):
    node, npm = require_tool("node"), require_tool("npm")
    monkeypatch.setenv("PATH", str(Path(node).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    example = shutil.copytree(ROOT / "examples/node", tmp_path / "examples/node")
    run(npm, "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=example)
    pairs = map("=".join, CORRECTIONS.items())
    agrees(run(node, "review.js", server.address, tmp_path / "cell.png", *pairs, cwd=example))


def text(name, content):
    return {"name": name, "datatype": "BYTES", "contents": {"bytes_contents": [content]}}


@pytest.fixture
def infer(folder_server):
    with open_channel(grpc, folder_server.address, {}) as channel:
        method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        yield lambda **fields: oip.InferResponse.FromString(
            method(oip.InferRequest(**fields).SerializeToString())
        )


def test_the_inference_protocol_takes_rows_and_pixels(infer):
    pixels = {"name": "image", "datatype": "UINT8", "shape": [1, 4, 4, 3]}
    for fields in (
        {"model_name": "patients", "inputs": [text("features", json.dumps(ROW).encode())]},
        {"model_name": "cells", "inputs": [pixels], "raw_input_contents": [bytes(48)]},
    ):
        (raw,) = infer(**fields, outputs=[{"name": "probabilities"}]).raw_output_contents
        assert np.frombuffer(raw, "<f4").sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"inputs": [text("picture", b"")]},
        {"inputs": [text("image", b""), text("corrections", b'{"a": [1]}')]},
        {"inputs": [text("image", b""), text("corrections", rb'{"\ud800": 1}')]},
        {"inputs": [text("image", b"")], "raw_input_contents": [b"\xff"]},
        {"inputs": [{"name": "image", "datatype": "UINT8", "shape": [2**40, 1, 3]}]},
        {"inputs": [text("image", picture())], "outputs": [{"name": "logits"}]},
        {"inputs": [text("image", picture())], "parameters": {"mode": {"string_param": "x"}}},
    ],
)
def test_the_inference_protocol_refuses_bad_tensors(infer, fields):
    with pytest.raises(grpc.RpcError) as raised:
        infer(model_name="cells", **fields)
    assert raised.value.code() is grpc.StatusCode.INVALID_ARGUMENT


@pytest.fixture(scope="module")
def versioned(tmp_path_factory):
    """A server, its log and its states. "copy" is a twin of cells/2; cells/1 and "gone" retired."""
    folder, log = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("audit") / "log"
    seeds = {"cells/1": 1, "cells/2": 2, "cells/3": 3, "copy": 2, "other": 4, "gone": 5}
    for path, seed in seeds.items():
        make_bundle(folder / path, seed=seed)
    with (
        server_process(folder, audit_log=log, poll_seconds=0.05, max_versions=3) as server,
        Client(server.address) as client,
    ):
        states = {}
        for path in seeds:
            name, _, version = path.partition("/")
            states[path] = client.predict(picture(), model=name, version=version).state
        for path in ("cells/1", "gone"):
            shutil.rmtree(folder / path)
            server.wait_for_log(f"Retired '{path}'")
        yield server, log, states


def correct(server, state, name, version):
    inputs = [text("state", state), text("corrections", json.dumps(CORRECTIONS).encode())]
    request = oip.InferRequest(model_name=name, model_version=version, inputs=inputs)
    with open_channel(grpc, server.address, {}) as channel:
        method = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
        return oip.InferResponse.FromString(method(request.SerializeToString()))


@pytest.mark.parametrize(
    ("maker", "name", "version"),
    [
        ("cells/2", "", ""),
        ("cells/2", "", "2"),
        ("cells/2", "cells", ""),
        ("cells/2", "cells", "2"),
        ("cells/2", "copy", ""),
        ("copy", "cells", ""),
        ("copy", "cells", "2"),
        ("cells/1", "cells", ""),
        ("cells/1", "cells", "1"),
        ("gone", "gone", ""),
    ],
)
def test_a_state_is_answered_under_any_name_of_its_model(versioned, maker, name, version):
    server, _, states = versioned
    reply = correct(server, states[maker], name, version)
    assert f"{reply.model_name}/{reply.model_version}".rstrip("/") == maker


@pytest.mark.parametrize(
    ("maker", "name", "version", "code", "words"),
    [
        ("cells/2", "nothing", "", "NOT_FOUND", "no model 'nothing'"),
        ("cells/2", "cells", "9", "NOT_FOUND", "no version '9'"),
        ("cells/2", "other", "", "FAILED_PRECONDITION", "'cells/2', and the request names 'other'"),
        ("cells/2", "cells", "3", "FAILED_PRECONDITION", "names 'cells/3'"),
        ("cells/2", "cells", "1", "FAILED_PRECONDITION", "names 'cells/1'"),
        ("cells/2", "", "3", "FAILED_PRECONDITION", "names 'cells/3'"),
        ("cells/3", "copy", "", "FAILED_PRECONDITION", "names 'copy'"),
        ("gone", "cells", "", "FAILED_PRECONDITION", "made by 'gone'"),
    ],
)
def test_a_state_is_refused_under_another_name_and_leaves_no_trace(
    versioned, maker, name, version, code, words
):
    server, log, states = versioned

    def traces():
        return log.read_text(), server.metric("conceptserve_corrections_total")

    before = traces()
    with pytest.raises(grpc.RpcError) as raised:
        correct(server, states[maker], name, version)
    assert (raised.value.code().name, words in raised.value.details()) == (code, True)
    assert traces() == before
