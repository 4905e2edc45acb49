import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from conceptserve import Client, ConceptServeError
from conceptserve._transport._channel import open_channel
from tests.support.digits import CLEAN, NOISY
from tests.support.environments import run
from tests.support.servers import server_process

TRACE_ID = "ab" * 16


@pytest.fixture
def collector(monkeypatch):
    """The address of a collector on loopback, and the spans that it has got."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    spans = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(resource.scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/v1/traces", spans
        server.shutdown()


def test_a_request_id_joins_the_error_the_log_and_the_trace(image_bundle, collector):
    address, spans = collector
    settings = {"log_format": "json", "log_requests": True, "traces_endpoint": address}
    with server_process(image_bundle, **settings) as server:
        with open_channel(grpc, server.address, {}) as channel:
            metadata = [("x-request-id", "ours-1"), ("traceparent", f"00-{TRACE_ID}-{'c' * 16}-01")]
            channel.unary_unary("/conceptserve.v1.ConceptService/GetModel")(b"", metadata=metadata)
        with Client(server.address) as client, pytest.raises(ConceptServeError) as raised:
            client.predict(b"no picture")
        lines = [json.loads(line) for line in server.log.splitlines()]

    calls = {line["request_id"]: line for line in lines if "request_id" in line}
    assert calls["ours-1"]["trace_id"] == TRACE_ID
    assert calls[raised.value.request_id]["status"] == "INVALID_ARGUMENT"
    assert {(span.name, span.trace_id.hex()) for span in spans} == {
        (line["rpc"], line["trace_id"]) for line in calls.values()
    }


@pytest.mark.slow
@pytest.mark.parametrize(("switch", "old"), [("", {}), ("http,rpc/dup", {"rpc.system": "grpc"})])
def test_the_deprecated_attribute_is_sent_only_on_request(
    image_bundle, collector, monkeypatch, switch, old
):
    monkeypatch.setenv("OTEL_SEMCONV_STABILITY_OPT_IN", switch)
    address, spans = collector
    with (
        server_process(image_bundle, traces_endpoint=address) as server,
        Client(server.address) as client,
    ):
        client.get_model()
    system = {a.key: a.value.string_value for a in spans[0].attributes if "system" in a.key}
    assert system == {"rpc.system.name": "grpc", **old}


def test_what_is_switched_off_is_not_imported():
    modules = run(sys.executable, "-c", "import sys, conceptserve_server; print(*sys.modules)")
    assert not {"opentelemetry", "cryptography"} & set(modules.split())


def test_drift_counts_each_input_once(guarded_server, guarded_client):
    def read():
        scores = guarded_server.metric("conceptserve_shift_score_count")
        familiar = guarded_server.metric("conceptserve_shift_score_bucket", le="0.5")
        return guarded_server.metric("conceptserve_predictions_total"), scores - familiar

    before = read()
    answers = guarded_client.predict_batch([*CLEAN[:3], *NOISY[:3]])
    guarded_client.intervene(answers[-1], {"first": "9"})
    shifted = sum(each.shifted for each in answers)
    assert shifted
    assert read() == (before[0] + 6, before[1] + shifted)
