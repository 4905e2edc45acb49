import pytest
from prometheus_client import CollectorRegistry, Counter

from conceptserve import ConceptServeError
from conceptserve_server._telemetry._metrics import CorrectionCounter
from tests.support.bundles import picture


def test_calls_are_counted_and_timed(server, client):
    series = [
        ("requests_total", {"rpc": "Predict", "status": "OK"}),
        ("requests_total", {"rpc": "Intervene", "status": "INVALID_ARGUMENT"}),
        ("request_duration_seconds_count", {"rpc": "Predict"}),
        ("queue_duration_seconds_count", {"stage": "decode"}),
        ("queue_duration_seconds_count", {"stage": "encoder"}),
        ("batch_size_count", {"stage": "head"}),
    ]

    def read():
        return [server.metric(f"conceptserve_{n}", model="cells", **rest) for n, rest in series]

    before = read()
    with pytest.raises(ConceptServeError):
        client.intervene(client.predict(picture()), {"granularity": 2})
    assert read() == [count + 1 for count in before]


def test_a_caller_cannot_add_a_label_value(server, client):
    with pytest.raises(ConceptServeError):
        client.predict(picture(), model="invented")
    with pytest.raises(ConceptServeError):
        client.intervene(client.predict(picture()), {"invented": True})
    assert "invented" not in str(server.samples())


def test_a_resent_correction_counts_once(server, client):
    def read():
        concepts = ("granularity", "cell_size::big", "cell_size::small")
        return [server.metric("conceptserve_corrections_total", concept=c) for c in concepts]

    before = read()
    first = client.predict(picture())
    client.intervene(first, {"granularity": True})
    client.intervene(first, {"granularity": True, "cell_size": "big"})
    client.intervene(first, {"granularity": True, "cell_size": "big"})
    client.intervene(client.predict(picture()), {"granularity": True})
    assert [now - then for now, then in zip(read(), before, strict=True)] == [2, 1, 0]


def test_the_least_recently_corrected_prediction_is_forgotten():
    registry = CollectorRegistry()
    counter = CorrectionCounter([Counter("seen", "", registry=registry)], capacity=2)
    for prediction_id in "abacab":  # "c" pushes out "b", and not "a".
        counter.record(prediction_id, [0])
    assert registry.get_sample_value("seen_total") == 4
