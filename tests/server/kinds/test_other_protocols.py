"""The new tasks and inputs over HTTP, the Open Inference Protocol, and in the FHIR example."""

import base64
import io
import json

import grpc
import numpy as np
import pydicom
import pytest
from fhir.resources.R4B.diagnosticreport import DiagnosticReport
from PIL import Image
from urllib3 import encode_multipart_formdata

from conceptserve.v1 import open_inference_pb2 as oip
from examples.fhir_report import diagnostic_report
from tests.support.inputs import NOTE, RATE, signal_of
from tests.support.kinds import given
from tests.support.servers import http_request, http_rpc
from tests.support.tasks import ROW


@pytest.fixture
def post(every_kind):
    """Sends a body, or the list of a form's parts, to /v1/predict."""

    def send(query, body, kind="application/x-www-form-urlencoded"):
        body, kind = encode_multipart_formdata(body) if isinstance(body, list) else (body, kind)
        return http_request(
            every_kind, "POST", f"/v1/predict?{query}", body, {"Content-Type": kind}
        )

    return send


def concepts_of(reply):
    assert reply.status == 200, reply.body
    return {each["name"]: each["probability"] for each in reply.json["prediction"]["concepts"]}


def record_files():
    header = given("signal")["signal"]
    return [(each.name, each.read_bytes()) for each in (header.with_suffix(".dat"), header)]


def fast_csv():
    np.savetxt(file := io.BytesIO(), signal_of(1, 1, rate=2 * RATE)[:, ::-1], delimiter=",")
    return file.getvalue()


def test_a_wrapping_is_not_read_as_part_of_a_text(post):
    for body in (b"text=fever", b'{"text": "fever"}', b'{"age": 7,\n "text": "fever"}'):
        reply = post("model=text", body)
        assert (reply.status, "the text itself" in reply.json["message"]) == (415, True)
    assert post("model=text", b"text=fever", "text/plain").status == 200
    assert post("model=text", b'{fever} said the "text": cough').status == 200


def test_a_body_or_a_form_is_the_input_that_the_model_takes(post, client):
    def expected(model, **keywords):
        return pytest.approx(client.predict(**keywords, model=model).concepts, abs=1e-6)

    note = f"café {NOTE}"
    for body in (note.encode(), note.encode("utf-8-sig"), note.encode("utf-16"), [("text", note)]):
        assert concepts_of(post("model=text", body)) == expected("text", text=note)
    as_json = post("model=text", json.dumps({"text": note}), "application/json")
    assert concepts_of(as_json) == expected("text", text=note)

    form = [("signal", file) for file in record_files()]
    assert concepts_of(post("model=signal", form)) == expected("signal", **given("signal"))
    described = expected("signal", signal=fast_csv(), rate=200, channels="V1;II;I")
    assert concepts_of(post("model=signal&rate=200&channels=V1,II,I", fast_csv())) == described

    image, row = given("image-row").values()
    form = [("row", json.dumps(row)), ("image", ("scan.png", image.read_bytes()))]
    assert concepts_of(post("model=image-row", form)) == expected("image-row", **given("image-row"))


@pytest.mark.parametrize(
    ("query", "body", "status", "words"),
    [
        ("model=text", "café".encode("cp1252"), 400, "not one in UTF-8"),
        pytest.param("model=text", b"\xff" * 500_000, 400, "at most 100,000", id="long"),
        ("model=text", b"", 400, "Set `text`"),
        ("model=text&rate=5", b"fever", 400, "describe a signal"),
        ("model=text", [("text", "a"), ("text", "b")], 400, "two inputs"),
        ("model=text", [("file", "a")], 415, "are named image, text, signal, graph, row"),
        ("model=signal", [("signal", ("a", b""))] * 600, 400, "over 512 parts"),
        ("model=signal&rate=fast", b"1,2", 400, "rate"),
        ("model=image-row", [("row", "age=61")], 400, "not JSON"),
    ],
)
def test_a_wrong_body_is_told_why(post, query, body, status, words):
    reply = post(query, body)
    assert (reply.status, words in reply.json["message"]) == (status, True), reply.body


def test_a_form_that_is_cut_short_is_not_answered(post):
    body, kind = encode_multipart_formdata([("text", NOTE), ("row", "{}")])
    assert "cut short" in post("model=text", body[:-50], kind).json["message"]


def test_json_has_a_numbers_interval_as_a_list_in_the_packed_form_too(post, client):
    expected = client.predict(features=ROW, model="number")
    for _ in range(2):
        reply = post("model=number", json.dumps(ROW), "application/json")
        prediction = reply.json["prediction"]
        assert (prediction["value"], *prediction["interval"]) == (
            expected.value,
            *expected.interval,
        )
        assert concepts_of(reply) == pytest.approx(expected.concepts)


def test_a_preview_draws_a_signal_and_needs_no_row(every_kind):
    def preview(model, **fields):
        return http_rpc(every_kind, "Preview", {"model": model, **fields})

    def size(reply):
        return Image.open(io.BytesIO(base64.b64decode(reply.json["png"]))).size

    files = [{"name": n, "content": base64.b64encode(c).decode()} for n, c in record_files()]
    image = base64.b64encode(given("image-row")["image"].read_bytes()).decode()
    assert size(preview("signal", signal={"files": files})) == (1000, 480)
    assert size(preview("image-row", image=image)) == (16, 16)
    assert preview("text", image=image).reason == "WRONG_INPUT_KIND"
    assert preview("image-row", signal={"files": files}).reason == "WRONG_INPUT_KIND"


def test_the_open_inference_protocol_has_each_input_and_each_tasks_outputs(every_kind, client):
    def infer(model, outputs=(), parameters=None, **tensors):
        request = oip.InferRequest(model_name=model, parameters=parameters)
        for name, items in tensors.items():
            request.inputs.add(name=name, datatype="BYTES", contents={"bytes_contents": items})
        for name in outputs:
            request.outputs.add(name=name)
        with grpc.insecure_channel(every_kind.address) as channel:
            call = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            reply = oip.InferResponse.FromString(call(request.SerializeToString()))
        names = [each.name for each in reply.outputs]
        return dict(zip(names, reply.raw_output_contents, strict=True)), reply.parameters

    def agrees(outputs, model, **keywords):
        expected = list(client.predict(**keywords, model=model).concepts.values())
        return np.frombuffer(outputs["concepts"], "<f4") == pytest.approx(expected, abs=1e-6)

    outputs, parameters = infer("text", text=[(NOTE * 9).encode()])
    assert agrees(outputs, "text", text=NOTE * 9)
    assert parameters["truncated"].bool_param
    described = {"rate": {"int64_param": 200}, "channels": {"string_param": "V1,II,I"}}
    outputs, _ = infer("signal", (), described, signal=[fast_csv()])
    assert agrees(outputs, "signal", signal=fast_csv(), rate=200, channels="V1;II;I")
    image, row = given("image-row").values()
    outputs, _ = infer("image-row", image=[image.read_bytes()], features=[json.dumps(row).encode()])
    assert agrees(outputs, "image-row", **given("image-row"))

    features, number = [json.dumps(ROW).encode()], client.predict(features=ROW, model="number")
    outputs, _ = infer("number", features=features)
    found = np.frombuffer(outputs["value"] + outputs["interval"], "<f4")
    assert found == pytest.approx([number.value, *number.interval])
    assert "labels" not in outputs
    assert infer("multi-label", ["labels"], features=features)[0]["labels"][:8] == b"\4\0\0\0cyst"
    with pytest.raises(grpc.RpcError, match="'grade' has no output 'value'"):
        infer("grade", ["value"], features=features)
    with pytest.raises(grpc.RpcError, match="cannot name the files of a WFDB record"):
        infer("signal", signal=[content for _, content in record_files()])


def test_a_fhir_report_has_a_quantity_an_interval_or_several_labels(client):
    def report(model, **corrections):
        answer = client.predict(features=ROW, model=model, corrections=corrections)
        made = diagnostic_report(pydicom.Dataset(), client.get_model(model), answer, corrections)
        DiagnosticReport.model_validate(made)
        return answer, made

    answer, number = report("number", pressure="71")
    assert number["conclusion"].startswith(f"{answer.label} (90% interval: ")
    assert number["contained"][-1]["valueQuantity"] == {"value": 71, "unit": "mmHg"}
    answer, several = report("multi-label", dark="yes")
    assert tuple(each["text"] for each in several["conclusionCode"]) == answer.labels


def test_a_graph_is_a_body_of_any_type_a_part_of_a_form_or_a_tensor(post, client, every_kind):
    content = given("graph")["graph"].read_bytes()
    expected = pytest.approx(client.predict(graph=json.loads(content), model="graph").concepts)
    for reply in (
        post("model=graph", content),
        post("model=graph", content, "application/json"),
        post("model=graph", [("graph", ("a.json", content))]),
        http_rpc(
            every_kind, "Predict", {"model": "graph", "graph": base64.b64encode(content).decode()}
        ),
    ):
        assert concepts_of(reply) == expected
    assert "and not a graph" in post("model=text", [("graph", ("a.json", content))]).json["message"]

    request = oip.InferRequest(model_name="graph", outputs=[{"name": "concepts"}])
    request.inputs.add(name="graph", datatype="BYTES", shape=[1]).contents.bytes_contents.append(
        content
    )
    with grpc.insecure_channel(every_kind.address) as channel:
        sent = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
            request.SerializeToString()
        )
    values = np.frombuffer(oip.InferResponse.FromString(sent).raw_output_contents[0], "<f4")
    assert dict(zip(("red", "triangle"), values.tolist(), strict=True)) == expected
