"""Predict's case id travels in the state, to whichever replica gets the later calls."""

import pytest

from conceptserve import Client
from conceptserve_runtime._decision._state import unpack_state
from conceptserve_server._stores._audit_file import read_verified
from tests.support.bundles import picture
from tests.support.servers import PATIENCE_S, model_infer, server_process

CASE = "Müller 17/β"


@pytest.fixture(scope="module")
def replica(tmp_path_factory):
    """A second server of the demo's model, which never sees a Predict, and its log."""
    folder = tmp_path_factory.mktemp("replica")
    with server_process(audit_log=folder / "log", memory=folder / "memory") as server:
        yield server.address, folder / "log"


def recorded(log, prediction_id):
    records = read_verified(log, None)
    return [(r["rpc"], r["case_id"]) for r in records if r.get("prediction_id") == prediction_id]


def test_every_later_call_on_another_replica_has_the_case_id(guarded_client, replica):
    address, log = replica
    first = guarded_client.predict(picture(), case_id=CASE)
    with Client(address) as client, client.stream() as stream:
        client.intervene(first.state, {"first": "9"})
        stream.intervene(first.state, {"first": "8"}).result(PATIENCE_S)
        client.counterfactual(first.state, first.label)
        client.remember(first.state, {"first": "8"})
    model_infer(address, "state", first.state)

    rpcs = ["Intervene", "Review.intervene", "Counterfactual", "Remember", "ModelInfer"]
    assert recorded(log, first.prediction_id) == [(rpc, CASE) for rpc in rpcs]


def test_every_way_to_predict_keeps_the_case_id(guarded_server, guarded_client, replica):
    address, log = replica
    with guarded_client.stream() as stream:
        streamed = stream.predict(picture(), case_id=CASE).result(PATIENCE_S)
    (batched,) = guarded_client.predict_batch([picture()], case_id=CASE)
    inferred = model_infer(guarded_server.address, "image", picture(), case_id=CASE)
    with Client(address) as client:
        for state in (streamed.state, batched.state, inferred.raw_output_contents[0][4:]):
            assert recorded(log, client.intervene(state, {}).prediction_id) == [("Intervene", CASE)]


def test_a_calls_own_case_id_holds_for_that_call(guarded_client, replica):
    address, log = replica
    first = guarded_client.predict(picture(), case_id="A")
    with Client(address) as client:
        client.intervene(first, {}, case_id="B")
        client.intervene(first, {})
    assert [case_id for _, case_id in recorded(log, first.prediction_id)] == ["B", "A"]


def test_a_server_with_no_log_answers_for_a_long_case_id_and_keeps_it_out_of_the_state(client):
    assert unpack_state(client.predict(picture(), case_id="ü" * 200).state).case_id == "ü" * 200
    assert unpack_state(client.predict(picture(), case_id="x" * 201).state).case_id == ""
