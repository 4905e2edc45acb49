import math

import grpc
import pytest
from grpc import StatusCode

from conceptserve import Client, ConceptServeError
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub
from conceptserve_runtime import ConceptModel
from tests.support.bundles import ROW, make_bundle, picture
from tests.support.servers import server_process


def failure(call, *arguments, **keywords):
    with pytest.raises(ConceptServeError) as raised:
        call(*arguments, **keywords)
    return raised.value


@pytest.fixture(autouse=True)
def the_server_keeps_serving(server, client):
    yield
    assert client.predict(picture()).label
    assert "Traceback" not in server.log


@pytest.mark.parametrize("content", [b"", b"not an image", picture(side=64)[:2000]], ids=len)
def test_an_undecodable_image(client, content):
    error = failure(client.predict, content)
    assert (error.code, error.field) == (StatusCode.INVALID_ARGUMENT, "image")
    assert "IMAGE" in error.reason


@pytest.mark.parametrize(
    ("corrections", "reason", "words"),
    [
        ({"granularty": True}, "UNKNOWN_CONCEPT", "Did you mean 'granularity'?"),
        ({"é" * 100_000: True}, "UNKNOWN_CONCEPT", "no concept"),
        ({"granularity": 1.0000001}, "INVALID_CORRECTION_VALUE", "between 0 and 1"),
        ({"granularity": -1}, "INVALID_CORRECTION_VALUE", "-1"),
        ({"granularity": math.nan}, "INVALID_CORRECTION_VALUE", "nan"),
        ({"cell_size": "bigg"}, "UNKNOWN_GROUP_MEMBER", "Did you mean 'big'?"),
        ({"cell_size::big": 1, "cell_size::small": 1}, "EXCLUSIVE_GROUP_CONFLICT", "both"),
        ({"cell_size::big": 1, "cell_size": "big"}, "DUPLICATE_CORRECTION", "twice"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_correction(client, corrections, reason, words):
    error = failure(client.intervene, client.predict(picture()), corrections)
    assert (error.code, error.reason) == (StatusCode.INVALID_ARGUMENT, reason)
    assert error.field == f"corrections[{len(corrections) - 1}]"
    assert words in error.message


def test_an_errors_variable_parts_are_metadata(client):
    error = failure(client.intervene, client.predict(picture()), {"nucleus": True})
    assert error.metadata == {"concept": "nucleus"}


def test_a_damaged_state(client):
    state = client.predict(picture()).state
    for damaged in (b"", state[:-1], state[:120] + bytes([state[120] ^ 1]) + state[121:]):
        error = failure(client.intervene, damaged, {})
        assert (error.code, error.reason) == (StatusCode.INVALID_ARGUMENT, "STATE_DAMAGED")


@pytest.mark.slow
def test_a_state_from_another_model_of_the_same_name(client, tmp_path):
    foreign = ConceptModel(make_bundle(tmp_path / "retrained", seed=9)).predict(picture())
    error = failure(client.intervene, foreign.state, {})
    assert error.code == StatusCode.FAILED_PRECONDITION
    assert error.reason == "STATE_FROM_ANOTHER_MODEL"


def test_a_server_with_a_key_takes_only_states_that_it_signed(client, image_bundle):
    with server_process(image_bundle, state_key="k" * 32) as keyed, Client(keyed.address) as signed:
        first = signed.predict(picture())
        assert signed.intervene(first, {}) == first
        error = failure(signed.intervene, client.predict(picture()), {})
    assert error.reason == "STATE_SIGNATURE_INVALID"


@pytest.mark.parametrize(
    ("request_", "code", "reason"),
    [
        ({"image": picture()}, "INVALID_ARGUMENT", "MODEL_REQUIRED"),
        ({"image": picture(), "model": "cels"}, "NOT_FOUND", "MODEL_NOT_FOUND"),
        ({"image": picture(), "model": "patients"}, "INVALID_ARGUMENT", "WRONG_INPUT_KIND"),
        ({"features": ROW, "model": "cells"}, "INVALID_ARGUMENT", "WRONG_INPUT_KIND"),
        ({"features": {}, "model": "patients"}, "INVALID_ARGUMENT", "MISSING_FEATURE"),
        (
            {"features": ROW | {f"extra{n}": n for n in range(99)}, "model": "patients"},
            "INVALID_ARGUMENT",
            "UNKNOWN_FEATURE",
        ),
        (
            {"features": ROW | {"age": math.inf}, "model": "patients"},
            "INVALID_ARGUMENT",
            "INVALID_FEATURE_VALUE",
        ),
    ],
)
def test_the_wrong_model_or_input(folder_server, request_, code, reason):
    with Client(folder_server.address) as client:
        error = failure(client.predict, **request_)
    assert (error.code.name, error.reason) == (code, reason)


def test_requests_that_our_clients_would_not_send(server, client):
    state = client.predict(picture()).state
    valueless = pb.InterveneRequest(state=state, corrections=[{"name": "granularity"}])
    nested = pb.PredictRequest(features={"age": [1, 2]})
    with grpc.insecure_channel(server.address) as channel:
        stub = ConceptServiceStub(channel)
        raw = channel.unary_unary("/conceptserve.v1.ConceptService/Predict")
        for method, request, words in [
            (stub.Predict, pb.PredictRequest(), "no input"),
            (stub.Predict, nested, "must be a number"),
            (stub.Intervene, valueless, "has no value"),
            (stub.ListModels, pb.ListModelsRequest(page_size=-1), "negative"),
            (raw, b"\xff\xff\xff", "not a valid PredictRequest"),
        ]:
            with pytest.raises(grpc.RpcError) as raised:
                method(request)
            assert raised.value.code() == StatusCode.INVALID_ARGUMENT
            assert words in raised.value.details()
