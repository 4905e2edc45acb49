"""What each task's model answers in the caller's process, before and after corrections."""

from functools import cache

import numpy as np
import pytest

from conceptserve_runtime import CANNOT_JUDGE, ConceptError, ConceptModel
from conceptserve_runtime._decision import task_of
from tests.support.tasks import FINDINGS, GRADES, KINDS, ROW, task_bundle


@cache
def model_of(kind):
    return ConceptModel(task_bundle(kind).bundle)


def corrected(kind, corrections, **options):
    model = model_of(kind)
    return model.intervene(model.predict(features=ROW), corrections, **options)


def test_grades_rise_with_the_concepts():
    assert model_of("grade").schema.classes == GRADES
    for big, dark, high, grade in [(0, 0, 0, "2"), (1, 0, 0, "4a"), (1, 1, 1, "10")]:
        assert corrected("grade", {"big": big, "dark": dark, "high": high}).label == grade


@pytest.mark.parametrize("mode", ["guarded", "as-trained", "corrections-only"])
def test_several_labels_apply_at_once_or_none(mode):
    every = corrected("multi-label", {"big": True, "dark": True, "high": True}, mode=mode)
    assert (every.labels, every.decision) == (FINDINGS, "cyst;mass;scar")
    assert sum(every.probabilities.values()) > 2

    nothing = corrected("multi-label", {"big": False, "dark": False, "high": False}, mode=mode)
    assert (nothing.labels, nothing.decision) == ((), "none")


@pytest.mark.parametrize("mode", ["guarded", "as-trained", "corrections-only"])
def test_a_number_follows_a_measured_concept_and_its_interval_holds_the_truth(mode):
    for pressure in (100, 120, 145):
        answer = corrected("number", {"big": True, "dark": False, "pressure": pressure}, mode=mode)
        truth, (low, high) = 14 + (pressure - 120) / 10, answer.interval
        assert answer.value == pytest.approx(truth, abs=1)
        assert low < min(truth, answer.value) <= max(truth, answer.value) < high
        assert (
            float(answer.label) == float(answer.decision) == pytest.approx(answer.value, abs=0.01)
        )


@pytest.mark.parametrize("mode", ["guarded", "as-trained"])
def test_the_interval_narrows_for_a_correction_that_matters(mode):
    def width(**said):
        return np.ptp(corrected("number", {"big": True, **said}, mode=mode).interval)

    assert width(pressure=125) < 0.8 * width(dark=False)


@pytest.mark.parametrize("given", [150, 150.0, "150", " 150 mmHg", "150MMHG", np.float32(150)])
def test_a_measured_concept_is_shown_and_corrected_in_its_unit(given):
    assert 100 < model_of("measured").predict(features=ROW).concepts["pressure"] < 140
    answer = corrected("measured", {"pressure": given})
    assert (answer.concepts["pressure"], answer.label, answer.out_of_range) == (150, "ill", ())
    assert corrected("measured", {"pressure": 85}).label == "well"


@pytest.mark.parametrize("given", [True, "yes", "high", "150 kPa", "1,5", "", float("nan"), "1_0"])
def test_what_is_no_amount_is_refused_with_the_unit(given):
    with pytest.raises(ConceptError, match=r"'pressure' is measured.*a number in mmHg"):
        corrected("measured", {"pressure": given})


def test_two_answers_agree_whatever_the_order_of_their_labels():
    task = task_of(model_of("multi-label").schema)
    assert (task.agree("cyst;mass", "mass;cyst"), task.agree("cyst", "cyst;mass")) == (True, False)


def test_a_comma_is_named_as_the_cause():
    with pytest.raises(ConceptError, match="decimals with a point"):
        corrected("measured", {"pressure": "71,5"})
    with pytest.raises(ConceptError, match="decimals with a point"):
        task_of(model_of("number").schema).spelling("3,5")
    with pytest.raises(ConceptError, match="Join several with ;"):
        task_of(model_of("multi-label").schema).spelling("cyst, mass")


def test_an_unusual_amount_is_referred_and_an_impossible_one_refused():
    far = corrected("measured", {"pressure": 290})
    assert (far.concepts["pressure"], far.out_of_range) == (290, ("pressure",))
    assert "out_of_range" in far.refer_reasons
    with pytest.raises(ConceptError, match="must be at most 300 mmHg, not 1500"):
        corrected("measured", {"pressure": 1500})


def test_a_measured_concept_that_cannot_be_judged_keeps_its_estimate_and_is_not_asked_again():
    first = model_of("measured").predict(features=ROW, suggest=True)
    assert first.suggestions[0].group == "pressure"
    answer = corrected("measured", {"pressure": CANNOT_JUDGE}, suggest=True)
    assert answer.concepts["pressure"] == first.concepts["pressure"]
    assert {each.group for each in answer.suggestions} == {"big", "dark"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("policy", ["ucp", "cctp", "ectp", "coop"])
def test_every_policy_ranks_what_is_still_open(kind, policy):
    ranked = corrected(kind, {"big": True}, suggest=policy).suggestions
    assert {each.group for each in ranked} == set(model_of(kind).schema.concepts) - {"big"}
    assert np.isfinite([each.score for each in ranked]).all()


def test_the_explanation_of_a_number_is_in_its_unit_and_adds_up():
    baselines = []
    for pressure in (90, 150):
        said = {"big": True, "pressure": pressure}
        answer = corrected("number", said, mode="as-trained", explain=True)
        (parts,) = answer.explanation.classes.values()
        total = parts.baseline + parts.bypass + sum(parts.contributions.values())
        assert total == pytest.approx(answer.value, abs=1e-3)
        assert parts.contributions["pressure"] == pytest.approx((pressure - 120) / 10, abs=1)
        assert answer.explanation.head_label == answer.label
        baselines.append(parts.baseline)
    assert baselines[0] == pytest.approx(baselines[1], abs=0.05)


def test_each_label_that_applies_is_explained_by_its_own_logit():
    said = {"big": True, "dark": True, "high": False}
    answer = corrected("multi-label", said, mode="as-trained", explain=True)
    assert tuple(answer.explanation.classes) == answer.labels == ("cyst", "mass")
    for name, parts in answer.explanation.classes.items():
        logit = parts.baseline + parts.bypass + sum(parts.contributions.values())
        assert 1 / (1 + np.exp(-logit)) == pytest.approx(answer.probabilities[name], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "target", "is_reached"),
    [
        ("grade", "2", lambda answer: answer.label == "2"),
        ("multi-label", "mass", lambda answer: "mass" in answer.labels),
        ("multi-label", "not cyst", lambda answer: "cyst" not in answer.labels),
        ("number", "<9", lambda answer: answer.value < 9),
        ("number", "> 16.5", lambda answer: answer.value > 16.5),
    ],
)
def test_a_counterfactual_reaches_its_target(kind, target, is_reached):
    model = model_of(kind)
    first = model.predict(features=ROW)
    found = model.counterfactual(first, target)
    assert not is_reached(first)
    assert is_reached(model.intervene(first, found.corrections))


def test_a_number_has_no_class_to_reach_or_explain():
    model = model_of("number")
    first = model.predict(features=ROW)
    with pytest.raises(ConceptError, match="a limit such as <"):
        model.counterfactual(first, "12")
    with pytest.raises(ConceptError, match="only 'value' can be explained"):
        model.intervene(first, {}, explain="12")
