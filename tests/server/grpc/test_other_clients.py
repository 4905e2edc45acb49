import json
import os
import shutil
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from fhir.resources.diagnosticreport import DiagnosticReport
from fhir.resources.R4B.diagnosticreport import DiagnosticReport as DiagnosticReportR4B

from conceptserve._transport._channel import open_channel
from conceptserve.v1 import open_inference_pb2 as oip
from tests.support.bundles import ROW, picture
from tests.support.environments import Environment, run
from tests.support.pictures import CANARY, GREY, dicom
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


def test_tritonclient_predicts_and_intervenes(server, agrees, tmp_path):
    environment = Environment(tmp_path / "triton")
    environment.install("tritonclient[grpc]")
    example = ROOT / "examples/triton_client.py"
    arguments = (server.address, "cells", tmp_path / "cell.png", json.dumps(CORRECTIONS))
    agrees(environment.run("python", example, *arguments))
    # Our stubs and its own can share a process.
    both = (
        "import tritonclient.grpc, sys; sys.path.insert(0, sys.argv[1]); import open_inference_pb2"
    )
    environment.run("python", "-B", "-c", both, ROOT / "client/conceptserve/v1")


def test_node_needs_only_the_proto(server, agrees, tmp_path, monkeypatch):
    node, npm = require_tool("node"), require_tool("npm")
    monkeypatch.setenv("PATH", str(Path(node).parent), prepend=os.pathsep)
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    example = shutil.copytree(ROOT / "examples/node", tmp_path / "examples/node")
    run(npm, "install", "--no-audit", "--no-fund", "--ignore-scripts", cwd=example)
    pairs = map("=".join, CORRECTIONS.items())
    agrees(run(node, "review.js", server.address, tmp_path / "cell.png", *pairs, cwd=example))


def test_a_dicom_becomes_a_valid_fhir_report(server, client, tmp_path):
    (tmp_path / "scan.dcm").write_bytes(dicom([GREY], PatientID="P17", AccessionNumber="A1"))
    corrections = CORRECTIONS | {"colour::red": "cannot-judge"}
    command = [sys.executable, "-m", "examples.fhir_report", tmp_path / "scan.dcm"]
    command += ["--address", server.address, *(f"--set={n}={v}" for n, v in corrections.items())]
    output = run(*command, cwd=ROOT)

    DiagnosticReportR4B.model_validate_json(output)
    report = DiagnosticReport.model_validate_json(output)
    expected = client.predict(tmp_path / "scan.dcm", corrections=corrections)
    assert report.conclusionCode[0].text == expected.label
    findings = {each.code.text: each for each in report.contained}
    assert findings["cell_size"].valueCodeableConcept.text == "big"
    assert findings["cell_size"].method.text == "Set by the reviewer"
    assert findings["colour::blue"].method.text == "Predicted by the model"
    assert findings["colour::red"].dataAbsentReason
    assert CANARY not in output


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
