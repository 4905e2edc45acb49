"""The API over HTTP gives what gRPC gives, under the same limits."""

import base64
import io
import json
import signal
import socket
import threading
from contextlib import suppress

import jsonschema
import numpy as np
import pytest
from google.protobuf.json_format import Parse
from google.rpc import error_details_pb2
from PIL import Image

from conceptserve import Client
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime import Schema
from conceptserve_server._stores import read_verified
from tests.support.bundles import FEATURES, ROW, make_bundle, picture
from tests.support.digits import CLEAN
from tests.support.environments import run
from tests.support.pictures import saved
from tests.support.servers import (
    PATIENCE_S,
    http_request,
    http_rpc,
    is_listening,
    server_process,
    wait_until,
)
from tests.support.tools import ROOT, require_tool

PREDICT = "/conceptserve.v1.ConceptService/Predict"
JSON = {"Content-Type": "application/json"}
LIMIT = 100_000
ODD = Schema.from_names(["50%s", '"é"'], ["%", "a\\b", "{c}", "d"])
LAB = "https://lab.example.org"


def text(content):
    return base64.b64encode(content).decode()


def port_of(server):
    return int(server.http_url.rpartition(":")[2])


def connect(server):
    return socket.create_connection(("127.0.0.1", port_of(server)), PATIENCE_S)


def by_name(entries):
    return {entry["name"]: entry["probability"] for entry in entries}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def web(tmp_path_factory, log):
    folder = tmp_path_factory.mktemp("models")
    make_bundle(folder / "cells")
    make_bundle(folder / "patients", seed=1, features=FEATURES)
    make_bundle(folder / "odd", schema=ODD)
    settings = {"max_request_bytes": LIMIT, "stall_seconds": 2, "http_origins": LAB}
    with server_process(folder, "--http-port", 0, "--audit-log", log, **settings) as server:
        yield server
        assert "Traceback" not in server.log


def test_a_review_gives_the_answers_of_grpc_and_is_counted_and_audited(web, log):
    before = web.metric("conceptserve_requests_total", rpc="Intervene", status="OK")
    first = http_rpc(web, "Predict", {"model": "cells", "image": text(picture())}).json
    asked = {"state": first["state"], "corrections": [{"name": "cell_size", "text": "big"}]}
    second = http_rpc(web, "Intervene", asked, headers={"X-Request-Id": "mine"}).json["prediction"]

    assert web.metric("conceptserve_requests_total", rpc="Intervene", status="OK") == before + 1
    record = list(read_verified(log, None))[-1]
    assert (record["request_id"], record["corrections"]) == ("mine", {"cell_size": "big"})
    with Client(web.address) as client:
        expected = client.intervene(client.predict(picture(), model="cells"), {"cell_size": "big"})
    assert by_name(second["classes"]) == pytest.approx(expected.probabilities)
    assert by_name(second["concepts"]) == pytest.approx(expected.concepts)
    assert (second["decision"], second["refer"]) == (expected.label, False)


def test_a_file_a_row_and_a_binary_message_can_be_the_body(web, log):
    file = http_request(web, "POST", "/v1/predict?model=cells&case_id=Ward+3%2F%C3%A9", picture())
    assert list(read_verified(log, None))[-1]["case_id"] == "Ward 3/é"
    row = http_request(web, "POST", "/v1/predict?model=patients", json.dumps(ROW), JSON)
    message = pb.PredictRequest(model="cells", image=picture()).SerializeToString()
    binary = http_request(web, "POST", PREDICT, message, {"Content-Type": "application/proto"})

    with Client(web.address) as client:
        cell = client.predict(picture(), model="cells").probabilities
        patient = client.predict(features=ROW, model="patients").probabilities
    assert by_name(file.json["prediction"]["classes"]) == pytest.approx(cell)
    assert by_name(row.json["prediction"]["classes"]) == pytest.approx(patient)
    classes = pb.PredictResponse.FromString(binary.body).prediction.classes
    assert {each.name: each.probability for each in classes} == pytest.approx(cell)


def test_later_replies_are_the_same_message_as_the_first(web):
    state = http_rpc(web, "Predict", {"model": "odd", "image": text(picture())}).json["state"]
    asked = {"state": state, "target": ODD.classes[1]}
    for rpc, request in (("Intervene", {"state": state}), ("Counterfactual", asked)):
        replies = [http_rpc(web, rpc, request).body for _ in range(2)]
        first, later = (Parse(each, getattr(pb, f"{rpc}Response")()) for each in replies)
        assert first == later
        assert [each.name for each in later.prediction.concepts] == list(ODD.concepts)
    packed = http_rpc(web, "Intervene", {"state": state, "knownModelId": first.prediction.model_id})
    assert len(packed.json["prediction"]["packed"]["concepts"]) == len(ODD.concepts)


def test_an_error_has_connects_form_and_grpcs_details(web):
    asked = {"model": "cells", "image": text(picture()), "corrections": [{"name": "granular"}]}
    asked["corrections"][0]["present"] = True
    reply = http_rpc(web, "Predict", asked)

    assert (reply.status, reply.json["code"]) == (400, "invalid_argument")
    assert "Did you mean 'granularity'?" in reply.json["message"]
    details = {
        each["type"]: base64.b64decode(each["value"] + "==") for each in reply.json["details"]
    }
    info = error_details_pb2.ErrorInfo.FromString(details["google.rpc.ErrorInfo"])
    fault = error_details_pb2.BadRequest.FromString(details["google.rpc.BadRequest"])
    assert (info.reason, fault.field_violations[0].field) == ("UNKNOWN_CONCEPT", "corrections[0]")


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "words"),
    [
        (PREDICT, '{"model": "nope"}', JSON, 404, "no model 'nope'"),
        (PREDICT, '{"corections": []}', JSON, 400, "corections"),
        (PREDICT, '{"model": "a", "model": "b"}', JSON, 400, "one name twice"),
        (PREDICT, '{"image": "not base64!"}', JSON, 400, "not base64"),
        (PREDICT, '{"image": "AA==", "features": {}}', JSON, 400, "oneof"),
        (PREDICT, '{"model": "\\ud800"}', JSON, 400, "surrogate"),
        (PREDICT, '{"features": {"\\ud800": 1}}', JSON, 400, "cannot be read"),
        (PREDICT, '{"frame": 1e999}', JSON, 400, "frame"),
        (PREDICT, '{"advice": 3}', JSON, 400, "advice"),
        pytest.param(
            PREDICT, json.dumps({"corrections": [0] * 10_001}), JSON, 429, "10,001", id="many"
        ),
        (PREDICT, "[1]", JSON, 400, "not a JSON object"),
        pytest.param(PREDICT, "[" * 50_000, JSON, 400, "not JSON", id="deep"),
        (PREDICT, b"\xff\xfe{", JSON, 400, "not JSON"),
        (PREDICT, b"\xff", {"Content-Type": "application/proto"}, 400, "not a valid"),
        (PREDICT, "{}", {"Content-Type": "text/plain"}, 415, "application/json"),
        (PREDICT, "{}", JSON | {"Content-Encoding": "br"}, 501, "compressed"),
        (PREDICT, "{}", JSON | {"Connect-Timeout-Ms": "soon"}, 400, "whole number"),
        ("/v1/predict?model=cells", "", {}, 400, "no input"),
        ("/v1/predict?model=cells", "no picture", {}, 400, "image"),
        ("/v1/predict?modle=cells", "x", {}, 400, "Did you mean 'model'?"),
        ("/v1/predict?case_id=%ff", "x", {}, 400, "UTF-8"),
        ("/v1/predict?model=cells&heat_maps=true", "x", {}, 400, "has no heat maps"),
        ("/v1/predict", "x", {"Content-Type": "multipart/form-data"}, 415, "--data-binary"),
        ("/conceptserve.v1.ConceptService/Review", "{}", JSON, 404, "no such route"),
    ],
)
def test_a_bad_request_is_told_why(web, path, body, headers, status, words):
    reply = http_request(web, "POST", path, body, headers)
    assert reply.status == status
    assert words in reply.json["message"]


def test_a_call_is_a_post(web):
    reply = http_request(web, "GET", PREDICT)
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")


def test_a_body_past_the_limit_is_refused_before_it_is_sent_or_as_it_comes(web):
    with connect(web) as connection:
        connection.sendall(b"POST /v1/predict HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 429")
    chunked = http_request(web, "POST", "/v1/predict", iter([b"x" * LIMIT] * 30))
    assert chunked.reason == "REQUEST_TOO_LARGE"
    # In base64, a file of exactly the limit is longer than that.
    fitting = picture().ljust(LIMIT, b"\0")
    assert http_rpc(web, "Predict", {"model": "cells", "image": text(fitting)}).status == 200
    too_long = http_rpc(web, "Predict", {"model": "cells", "image": text(fitting + b"\0")})
    assert too_long.reason == "REQUEST_TOO_LARGE"


@pytest.mark.parametrize("before", [b"", b"Transfer-Encoding: chunked\r\n\r\n0\r\n"])
def test_endless_headers_and_trailers_are_refused(web, before):
    with connect(web) as connection:
        connection.sendall(b"POST /v1/predict HTTP/1.1\r\n" + before + b"X: ")
        with suppress(ConnectionError):
            connection.sendall(b"x" * 700_000)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_an_upload_that_stalls_outlives_its_deadline_or_is_abandoned_ends(web):
    start = b"POST /v1/predict HTTP/1.1\r\nContent-Length: 9000\r\n%s\r\nabc"
    with connect(web) as stalled, connect(web) as hurried:
        stalled.sendall(start % b"")
        hurried.sendall(start % b"Connect-Timeout-Ms: 50\r\n")
        assert hurried.recv(100).startswith(b"HTTP/1.1 504")
        assert stalled.recv(100).startswith(b"HTTP/1.1 503")
    with connect(web) as abandoned:
        abandoned.sendall(start % b"")
    wait_until(lambda: web.metric("conceptserve_requests_total", status="CANCELLED"))


def test_an_offer_of_http_2_is_passed_over(web):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert http_rpc(web, "GetModel", {"name": "cells"}, headers=offer).status == 200


@pytest.mark.parametrize(
    ("headers", "outcome"),
    [
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, "OK"),
        ({"Origin": LAB, "Sec-Fetch-Site": "cross-site"}, "OK"),
        ({"Host": "lab.example.org"}, "OK"),
        ({"Origin": "http://other.example.org"}, "ORIGIN_NOT_ALLOWED"),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, "ORIGIN_NOT_ALLOWED"),
        ({"Origin": "null"}, "ORIGIN_NOT_ALLOWED"),
        ({"Host": "other.example.org", "Origin": "http://other.example.org"}, "HOST_NOT_ALLOWED"),
        ({"Host": "127.0.0.1.example.org"}, "HOST_NOT_ALLOWED"),
    ],
)
def test_only_its_own_pages_and_listed_ones_may_call(web, headers, outcome):
    reply = http_request(web, "POST", "/v1/predict?model=cells", picture(), headers)
    assert ("OK" if reply.status == 200 else reply.reason) == outcome
    assert (reply.headers["Access-Control-Allow-Origin"] == LAB) is (headers.get("Origin") == LAB)


def test_a_listed_site_may_send_a_key(web):
    asking = {"Origin": LAB, "Access-Control-Request-Method": "POST"}
    asking["Access-Control-Request-Headers"] = "authorization"
    reply = http_request(web, "OPTIONS", PREDICT, None, asking)
    assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (200, "authorization")


def test_openapi_lists_every_unary_rpc_and_describes_real_replies(web):
    document = http_request(web, "GET", "/openapi.json").json
    service = pb.DESCRIPTOR.services_by_name["ConceptService"]
    unary = {f"/{service.full_name}/{m.name}" for m in service.methods if m.name != "Review"}
    assert document["paths"].keys() == {*unary, "/v1/predict"}

    for schema in document["components"]["schemas"].values():
        schema["additionalProperties"] = False
    asked = {"model": "cells", "image": text(picture()), "advice": {"suggest": {"costs": {}}}}
    for rpc, request in {"Predict": asked, "ListModels": {}, "GetModel": {"name": "?"}}.items():
        operation = document["paths"][f"/{service.full_name}/{rpc}"]["post"]
        reply = http_rpc(web, rpc, request)
        described = operation["responses"]["200" if reply.status == 200 else "default"]
        for value, part in ((request, operation["requestBody"]), (reply.json, described)):
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate(value, schema | {"components": document["components"]})


def test_the_preview_is_what_the_model_saw(web):
    deep = np.random.default_rng(0).integers(0, 4096, (30, 30)).astype(np.uint16)
    file = saved(Image.fromarray(deep), "TIFF")
    png = base64.b64decode(
        http_rpc(web, "Preview", {"model": "cells", "image": text(file)}).json["png"]
    )

    assert Image.open(io.BytesIO(png)).size == (8, 8)
    with Client(web.address) as client:
        of_file, of_png = client.predict_batch([file, png], model="cells")
    assert of_png.concepts == pytest.approx(of_file.concepts)
    table = http_rpc(web, "Preview", {"model": "patients", "image": text(file)})
    assert table.reason == "WRONG_INPUT_KIND"


@pytest.mark.slow
def test_the_documented_curl_commands_work(tmp_path):
    require_tool("curl")
    section = (ROOT / "docs/api.md").read_text("utf-8").partition("\n## HTTP\n")[2]
    script = section.partition("```bash\n")[2].partition("```")[0]
    (tmp_path / "digits.png").write_bytes(CLEAN[0])
    with server_process(http_port=0) as server:
        script = "export no_proxy='*'\n" + script.replace("localhost:8080", server.http_url)
        reply = json.loads(run("bash", "-euc", script, cwd=tmp_path))
    assert by_name(reply["prediction"]["concepts"])["first::9"] == 1


def test_a_port_that_is_taken_is_named(web, image_bundle, run_command):
    flags = "--port", 0, "--metrics-port", 0, "--http-port", port_of(web)
    finished = run_command("serve", image_bundle, *flags)
    assert (finished.code, "Choose another with --http-port" in finished.err) == (1, True)


@pytest.mark.slow
def test_workers_share_the_port_and_finish_an_upload_as_they_stop(image_bundle):
    with server_process(image_bundle, "--workers", 2, http_port=0) as server:
        first_half, go_on, replies = threading.Event(), threading.Event(), []

        def halves():
            yield picture()[:20]
            first_half.set()
            go_on.wait(PATIENCE_S)
            yield picture()[20:]

        def upload():
            replies.append(http_request(server, "POST", "/v1/predict", halves()))

        (thread := threading.Thread(target=upload)).start()
        first_half.wait(PATIENCE_S)
        assert all(http_rpc(server, "GetModel").status == 200 for _ in range(20))
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(port_of(server)))
        go_on.set()
        thread.join()
        assert (replies[0].status, server.process.wait(PATIENCE_S)) == (200, 0)
