"""`probcbm` returns the variances of its embeddings."""

import csv
import json
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_runtime import ConceptModel
from tests.support.doubt import row_of
from tests.support.servers import http_rpc
from tests.support.training import SHAPES, _write

pytestmark = pytest.mark.slow
ROW = row_of(0.7, 0.4, "flat")


@pytest.fixture(scope="module")
def model(models):
    return ConceptModel(models / "bundles/probcbm")


def test_an_ambiguous_input_is_more_uncertain_than_clear_ones(model):
    def uncertainties(row):
        answer = model.predict(features=row)
        return [*answer.concept_uncertainty.values(), answer.class_uncertainty]

    clear = [uncertainties(row_of(*case)) for case in product((0, 1), (0, 1), SHAPES)]
    between = row_of(0.5, 0.5, None) | dict.fromkeys(("x2", "x3", "x4"), 1 / 3)
    assert (uncertainties(between) > 1.15 * np.mean(clear, axis=0)).all()


@settings(max_examples=20)
@given(st.permutations([("big", True), ("dark", 0.5), ("shape", "tall")]), st.floats(-1, 2))
def test_each_correction_ends_its_concepts_uncertainty_and_lowers_the_classes(model, order, big):
    before = first = model.predict(features=row_of(big, 0.4, "flat"))
    for count in (1, 2, 3):
        after = model.intervene(first, said := dict(order[:count]))
        assert after.class_uncertainty < before.class_uncertainty
        assert after.concept_uncertainty == {
            name: 0 if name.partition("::")[0] in said else value
            for name, value in first.concept_uncertainty.items()
        }
        before = after
    assert min(first.concept_uncertainty.values()) > after.class_uncertainty == 0


def test_the_server_gives_it_over_grpc_and_http_and_logs_it(model, client, served, models):
    expected = model.predict(features=ROW, corrections={"dark": True})
    first = client.predict(features=ROW, model="probcbm")
    packed = client.intervene(first, {"dark": True})
    assert packed.concept_uncertainty == pytest.approx(expected.concept_uncertainty)
    assert packed.class_uncertainty == pytest.approx(expected.class_uncertainty)
    logged = json.loads((models / "audit.jsonl").read_text().splitlines()[-1])["answer"]
    assert logged["concept_uncertainty"] == pytest.approx(expected.concept_uncertainty)

    reply = http_rpc(served, "Predict", {"model": "probcbm", "features": ROW}).json["prediction"]
    assert reply["conceptUncertainty"] == pytest.approx([*first.concept_uncertainty.values()])
    other = client.predict(features=ROW, model="cf-cbm")
    assert (other.concept_uncertainty, other.class_uncertainty) == (None, None)


@pytest.mark.parametrize("is_served", [True, False])
def test_predict_prints_it_and_writes_it(model, models, served, run_command, tmp_path, is_served):
    table, expected = _write(tmp_path, [ROW]) / "labels.csv", model.predict(features=ROW)
    source = ("--address", served.address, "--model") if is_served else ("--bundle",)
    predict = ("predict", table, *source, "probcbm" if is_served else models / "bundles/probcbm")

    line = json.loads(run_command(*predict, "--json").out)
    assert line["concept_uncertainty"] == pytest.approx(expected.concept_uncertainty)
    assert line["likely_mistake"] is False
    text = run_command(*predict).out
    assert f"Uncertainty of the class: {expected.class_uncertainty:.3g}\n" in text
    assert f"dark  (uncertainty {expected.concept_uncertainty['dark']:.3g})\n" in text
    run_command(*predict, "--out", tmp_path / "answers.csv")
    (row,) = csv.DictReader((tmp_path / "answers.csv").read_text().splitlines())
    assert float(row["uncertainty_big"]) == pytest.approx(expected.concept_uncertainty["big"])
    assert float(row["class_uncertainty"]) == pytest.approx(expected.class_uncertainty)
