"""`cf-cbm` proposes its own counterfactuals, and Counterfactual verifies them."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_runtime import CANNOT_JUDGE, ConceptModel
from conceptserve_runtime._decision import unpack_state
from tests.support.doubt import row_of
from tests.support.training import SHAPES

pytestmark = pytest.mark.slow
CASES = list(product((0, 1), (0, 1), SHAPES))
ANSWERS = {
    "big": st.sampled_from([True, False, CANNOT_JUDGE]),
    "dark": st.sampled_from([True, False, CANNOT_JUDGE]),
    "shape::round": st.sampled_from([True, False, CANNOT_JUDGE]),
}


@pytest.fixture(scope="module")
def model(models):
    return ConceptModel(models / "bundles/cf-cbm")


def proposals(model, answer, **asked):
    engine = model._engine
    batch = engine.batch([engine.review(unpack_state(answer.state))])
    return engine.run_head(batch, ["counterfactuals"], **asked)["counterfactuals"]


@pytest.mark.parametrize(("big", "dark", "shape"), CASES)
def test_a_proposal_has_its_class_and_keeps_what_plays_no_part(model, big, dark, shape):
    first = model.predict(features=row_of(big, dark, shape))
    for target, proposal in zip("abc", proposals(model, first, propose=True)[0], strict=True):
        said = dict(zip(model.schema.concepts, proposal.tolist(), strict=True))
        is_tall = max(SHAPES, key=lambda each: said[f"shape::{each}"]) == "tall"
        assert target == ("c" if is_tall else "ab"[said["big"] > 0.5])
        assert round(said["dark"]) == dark


def test_an_ordinary_correction_does_not_run_the_proposer(model):
    assert proposals(model, model.predict(features=row_of(*CASES[0]))).shape == (0, 3, 5)


@pytest.mark.parametrize("mode", ["guarded", "as-trained"])
def test_the_answer_is_what_is_needed_of_the_proposal(model, mode):
    first = model.predict(features=row_of(0, 1, "flat"))
    found = [model.counterfactual(first, target, mode=mode) for target in "abc"]
    expected = [({}, False), ({"big": True}, True), ({"shape::tall": True}, True)]
    assert [(each.corrections, each.proposed) for each in found] == expected


def test_a_proposal_that_needs_more_than_max_size_is_not_given(model):
    first = model.predict(features=row_of(0, 1, "tall"))
    found = model.counterfactual(first, "b", mode="as-trained")
    assert (len(found.corrections), found.proposed) == (2, True)
    assert model.counterfactual(first, "b", mode="as-trained", max_size=1) is None


@settings(max_examples=60)
@given(
    st.sampled_from(CASES),
    st.sampled_from("abc"),
    st.fixed_dictionaries({}, optional=ANSWERS),
    st.sampled_from(["guarded", "as-trained", "corrections-only"]),
    st.integers(1, 3),
)
def test_it_works_needs_every_part_and_leaves_what_was_said(model, case, target, said, mode, most):
    first = model.predict(features=row_of(*case))
    if not (found := model.counterfactual(first, target, said, mode=mode, max_size=most)):
        return
    added = found.corrections
    assert len(added) <= most
    assert said.keys().isdisjoint(added)
    assert model.intervene(first, said | added, mode=mode).label == target
    if found.proposed:
        assert added.items() <= found.proposal.items()
        assert said.keys().isdisjoint(found.proposal)
        assert model.intervene(first, said | found.proposal, mode=mode).label == target
    for dropped in added:
        rest = {name: value for name, value in added.items() if name != dropped}
        assert model.intervene(first, said | rest, mode=mode).label != target


def test_the_search_takes_over_from_a_proposal_that_fails(model, monkeypatch):
    run_head = model._engine.run_head

    def for_the_wrong_class(*arguments, **options):
        outputs = run_head(*arguments, **options)
        if options.get("propose"):
            outputs["counterfactuals"] = np.roll(outputs["counterfactuals"], 1, axis=1)
        return outputs

    monkeypatch.setattr(model._engine, "run_head", for_the_wrong_class)
    found = model.counterfactual(model.predict(features=row_of(0, 1, "flat")), "c")
    assert (found.corrections, found.proposed) == ({"shape::tall": True}, False)


@pytest.mark.parametrize("name", ["cf-cbm", "glancenet"])
def test_the_reply_says_whether_the_model_proposed_it(client, name):
    found = client.counterfactual(client.predict(features=row_of(0, 1, "flat"), model=name), "b")
    assert (found.corrections, found.prediction.label) == ({"big": True}, "b")
    expected = (True, {"big": True}) if name == "cf-cbm" else (False, {})
    assert (found.proposed, found.proposal) == expected
