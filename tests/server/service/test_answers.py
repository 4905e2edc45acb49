import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from conceptserve import Client
from conceptserve.v1 import concept_service_pb2 as pb
from conceptserve.v1.concept_service_pb2_grpc import ConceptServiceStub
from conceptserve_runtime import ConceptModel
from tests.support.bundles import FEATURES, ROW, SCHEMA, SIDE, picture
from tests.support.servers import server_process

CORRECTIONS = {"granularity": True, "cell_size": "big", "colour::red": 0.25}


def test_the_server_answers_as_the_bundle_does_in_process(client, image_bundle):
    local = ConceptModel(image_bundle)
    first, expected = client.predict(picture()), local.predict(picture())
    assert (first.label, first.concepts) == (expected.label, pytest.approx(expected.concepts))

    # Each takes the other's state.
    served = client.intervene(expected.state, CORRECTIONS)
    assert served.probabilities == pytest.approx(
        local.intervene(first.state, CORRECTIONS).probabilities
    )


def test_corrections_set_the_concepts_and_move_the_label(client):
    first = client.predict(picture())
    second = client.intervene(first, CORRECTIONS)

    assert second.concepts == first.concepts | {
        "granularity": 1,
        "cell_size::small": 0,
        "cell_size::medium": 0,
        "cell_size::big": 1,
        "colour::red": 0.25,
    }
    assert second.probabilities != pytest.approx(first.probabilities)
    assert second.label == max(second.probabilities, key=second.probabilities.get)
    assert second.prediction_id == first.prediction_id


def test_with_no_corrections_intervene_gives_predicts_answer(client):
    first = client.predict(picture())
    assert client.intervene(client.intervene(first, CORRECTIONS), {}) == first


def test_intervene_never_runs_the_encoder(server, client):
    before = server.metric("conceptserve_batch_size_sum", stage="encoder")
    first = client.predict(picture())
    for value in (True, False, 0.5):
        client.intervene(first, {"granularity": value})
    assert server.metric("conceptserve_batch_size_sum", stage="encoder") == before + 1


@pytest.mark.slow
def test_a_state_and_its_client_outlive_a_restart(image_bundle):
    with server_process(image_bundle) as old:
        client = Client(old.address)
        first = client.predict(picture())
        before = client.intervene(first, CORRECTIONS)
    with server_process(image_bundle, "--port", old.port), client:
        assert client.intervene(first, CORRECTIONS) == before


def test_a_reply_is_packed_only_for_the_model_that_the_caller_knows(server):
    with grpc.insecure_channel(server.address) as channel:
        stub = ConceptServiceStub(channel)
        named = stub.Predict(pb.PredictRequest(image=picture(), known_model_id="old")).prediction
        request = pb.PredictRequest(image=picture(), known_model_id=named.model_id)
        packed = stub.Predict(request).prediction

    assert [entry.name for entry in named.concepts] == list(SCHEMA.concepts)
    assert not named.HasField("packed")
    assert not packed.concepts
    assert packed.packed.concepts == [entry.probability for entry in named.concepts]
    assert packed.packed.classes == [entry.probability for entry in named.classes]


def test_an_image_over_grpcs_default_limit_is_accepted(client):
    large = picture(side=1400)
    assert len(large) > 4 << 20
    assert client.predict(large).label in SCHEMA.classes


def test_get_model_describes_the_bundle(client):
    model = client.get_model()
    assert (model.name, model.classes, model.concepts) == ("cells", SCHEMA.classes, SCHEMA.concepts)
    assert (model.image_size, model.feature_names) == ((SIDE, SIDE), ())
    assert [group.name for group in model.groups if group.exclusive] == ["cell_size"]


def test_a_folder_serves_each_bundle_under_its_folders_name(folder_server, table_bundle):
    with Client(folder_server.address) as client:
        names = [model.name for model in client.list_models()]
        assert names == ["cells", "copy", "other", "patients"]
        assert client.get_model("patients").feature_names == FEATURES

        row = client.predict(features=ROW, model="patients")
        expected = ConceptModel(table_bundle).predict(features=ROW)
        assert row.probabilities == pytest.approx(expected.probabilities)
        for name in names[:3]:
            first = client.predict(picture(), model=name)
            assert first.model == name
            assert client.intervene(first.state, {}) == first


def test_list_models_pages(folder_server):
    with grpc.insecure_channel(folder_server.address) as channel:
        stub = ConceptServiceStub(channel)
        first = stub.ListModels(pb.ListModelsRequest(page_size=3))
        last = stub.ListModels(pb.ListModelsRequest(page_size=3, page_token=first.next_page_token))
    assert [model.name for model in first.models] == ["cells", "copy", "other"]
    assert ([model.name for model in last.models], last.next_page_token) == (["patients"], "")


@pytest.mark.parametrize("service", ["", "conceptserve.v1.ConceptService"])
def test_health_says_serving(server, service):
    with grpc.insecure_channel(server.address) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        reply = health_pb2_grpc.HealthStub(channel).Check(request)
    assert reply.status == reply.SERVING
