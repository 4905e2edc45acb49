"""A bundle's thresholds, referral and ranges, as a caller and the audit log see them."""

import json

import pytest

from conceptserve import Client, ConceptServeError, FeatureRange
from conceptserve._calls import CallBuilder, Input
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve_runtime import ConceptModel
from conceptserve_runtime._bundle import Bundle, read_bundle, write_bundle
from conceptserve_server._stores import read_verified
from tests.support.bundles import ROW
from tests.support.servers import model_infer, server_process

AGE = {"lowest": 0, "highest": 1, "refer_below": -1, "refer_above": 2, "max": 9, "unit": "cy"}
OLD = ROW | {"age": 5}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("audit") / "audit.jsonl"


@pytest.fixture(scope="module")
def signed_off(table_bundle, tmp_path_factory, log):
    """Serves a model whose decision is always a class that it does not find the most probable."""
    probabilities = ConceptModel(table_bundle).predict(features=ROW).probabilities
    rare, bundle = min(probabilities, key=probabilities.get), read_bundle(table_bundle)
    fields = bundle.manifest.model_dump() | {
        "thresholds": [{"label": rare, "sensitivity": 0.9, "threshold": 0}],
        "referral": {"max_error": 0.1, "least_probability": 0.99},
        "feature_ranges": {"age": AGE},
    }
    folder = tmp_path_factory.mktemp("bundles") / "patients"
    write_bundle(Bundle.seal(bundle.manifest.model_validate(fields), bundle.files), folder)
    with server_process(folder, "--audit-log", log) as server, Client(server.address) as client:
        yield server, client, rare


def test_a_reply_has_the_decision_and_the_reasons_to_refer(signed_off, log):
    server, client, rare = signed_off
    usual, old = client.predict(features=ROW), client.predict(features=OLD)
    corrected = client.intervene(old, {"granularity": True})

    assert usual.decision == rare != usual.label
    assert (usual.refer, usual.refer_reasons, usual.out_of_range) == (True, ("uncertain",), ())
    for answer in (old, corrected):
        assert (answer.refer_reasons[-1], answer.out_of_range) == ("out_of_range", ("age",))
    assert server.metric("conceptserve_referrals_total", reason="out_of_range") == 1
    assert server.metric("conceptserve_referrals_total", reason="uncertain") == 2

    recorded = list(read_verified(log, None))[-1]["answer"]
    for name in ("probabilities", "concepts"):
        assert recorded.pop(name) == pytest.approx(getattr(corrected, name), abs=1e-6)
    assert {"decision", "refer", "refer_reasons", "shifted", "low_confidence"} < recorded.keys()
    assert recorded == json.loads(json.dumps({key: getattr(corrected, key) for key in recorded}))


def test_a_value_outside_the_allowed_range_is_refused(signed_off):
    with pytest.raises(ConceptServeError, match="'age' must be at most 9 cy"):
        signed_off[1].predict(features=ROW | {"age": 10})


def test_the_description_has_the_thresholds_and_the_ranges(signed_off):
    _, client, rare = signed_off
    model = client.get_model()
    assert (model.thresholds, model.max_error) == ({rare: 0}, 0.1)
    assert model.feature_ranges == {"age": FeatureRange(0, 1, None, 9, "cy")}


def test_the_open_inference_protocol_refers_too(signed_off):
    flags = model_infer(signed_off[0].address, "features", json.dumps(OLD).encode()).parameters
    assert (flags["refer"].bool_param, flags["out_of_range"].string_param) == (True, '["age"]')


@pytest.mark.parametrize("shifted", [False, True])
def test_an_older_servers_reply_decides_by_its_label_and_refers_what_is_shifted(shifted):
    reply = pb.PredictResponse(prediction={"label": "ill", "shifted": shifted})
    answer = CallBuilder().predict(Input(b"x"), None, None, {}).read(reply)
    assert (answer.decision, answer.refer) == ("ill", shifted)
    assert answer.refer_reasons == ("shifted",) * shifted
