import copy
import itertools
from dataclasses import replace

import numpy as np
import pytest

from conceptserve_cli._demo._bundle import DEMO_BUNDLE
from conceptserve_runtime import CANNOT_JUDGE, ConceptError, ConceptModel, Schema
from conceptserve_runtime._advice._what_if import WhatIf
from conceptserve_runtime._decision._corrections import resolve
from conceptserve_runtime._decision._engine import Engine
from conceptserve_runtime._decision._guard import Mode
from conceptserve_runtime._decision._state import pack_state, unpack_state
from tests.support.bundles import SCHEMA, picture
from tests.support.digits import CLEAN, MODES, NOISY, ROWS

POLICIES = ("random", "ucp", "cctp", "ectp", "coop")


@pytest.fixture(scope="module")
def model():
    return ConceptModel(DEMO_BUNDLE, device="cpu")


@pytest.fixture(scope="module")
def plain(image_bundle):
    """No guard and no contributions, and every kind of group."""
    return ConceptModel(image_bundle, device="cpu")


def probs(answer):
    return np.array(list(answer.probabilities.values()))


@pytest.mark.parametrize(
    ("corrections", "said"),
    [
        ({"cell_size": "big"}, [1, 1, 1]),
        ({"cell_size::big": False}, [0, 0, 1]),
        ({"cell_size::big": 0.5}, [0, 0, 1]),
        ({"cell_size::big": False, "cell_size::small": False}, [1, 1, 1]),
    ],
)
def test_only_what_follows_from_the_persons_words_is_stated(corrections, said):
    stated = resolve(SCHEMA, corrections, np.full(6, 0.3, np.float32)).stated
    assert ([1, 1, 1] if stated is None else stated[1:4].tolist()) == said


def test_the_models_guess_at_the_rest_of_a_group_is_no_evidence(model):
    asked = {"corrections": {"first::3": False}, "mode": "corrections-only"}
    assert probs(model.predict(CLEAN[0], **asked)) == pytest.approx(
        probs(model.predict(CLEAN[1], **asked))
    )


def test_cannot_judge_is_no_evidence(model):
    first = model.predict(CLEAN[0], mode="corrections-only")
    second = model.intervene(first, {"first": CANNOT_JUDGE}, mode="corrections-only")
    assert (second.probabilities, second.concepts) == (first.probabilities, first.concepts)


def test_the_residuals_of_what_cannot_be_judged_reach_the_answer_by_no_path(model):
    encoded, other = (unpack_state(model.predict(image).state) for image in CLEAN[:2])
    context = np.array(encoded.outputs["context"])
    of_first = slice(0, len(context) // 3)
    context[of_first] = 5 * np.array(other.outputs["context"][of_first])
    batch = {name: np.array([values]) for name, values in encoded.outputs.items()}
    batch["context"] = context[None]
    outputs = {name: values[0] for name, values in model._engine.complete(batch).items()}
    states = pack_state(encoded), pack_state(replace(encoded, outputs=outputs))

    def gap(corrections):
        one, two = (np.log(probs(model.intervene(state, corrections))) for state in states)
        return np.abs(one - two).max()

    assert gap({"second": "4"}) > 0.01
    assert gap({"second": "4", "first": CANNOT_JUDGE}) < 1e-5


def test_a_concept_cannot_be_both_judged_and_not(plain):
    pairs = [("colour", "Cannot judge"), ("colour::red", True)]
    for ordered in (pairs, pairs[::-1]):
        with pytest.raises(ConceptError, match="twice"):
            plain.predict(picture(), corrections=ordered)


@pytest.mark.parametrize("policy", POLICIES)
def test_only_open_groups_are_suggested(plain, policy):
    def suggested(corrections):
        answer = plain.predict(picture(), corrections=corrections, suggest=policy)
        scores = [each.score for each in answer.suggestions]
        assert scores == sorted(scores, reverse=True)
        return {each.group for each in answer.suggestions}

    assert suggested({"colour::red": 1, "cell_size::big": 0}) == {
        "granularity",
        "colour",
        "cell_size",
    }
    assert suggested({"granularity": 0.5, "colour": CANNOT_JUDGE}) == {"cell_size"}
    assert not suggested({"granularity": 0, "colour": CANNOT_JUDGE, "cell_size": "big"})


def test_the_policies_follow_their_formulas(plain):
    first = plain.predict(picture())
    p = first.concepts["granularity"]
    yes, no = (probs(plain.intervene(first, {"granularity": value})) for value in (True, False))

    def score(policy):
        return dict(plain.intervene(first, {}, suggest=policy).suggestions)["granularity"]

    def divergence(after):
        return (after * np.log(after / probs(first))).sum()

    assert score("ucp") == pytest.approx(-p * np.log2(p) - (1 - p) * np.log2(1 - p), rel=1e-4)
    assert score("ectp") == pytest.approx(p * divergence(yes) + (1 - p) * divergence(no), rel=1e-3)
    # The test bundle's first draw is the weights from the concepts to the logits.
    slope = np.random.default_rng(0).normal(size=(6, 3))[0]
    assert score("cctp") == pytest.approx(p * np.abs(slope).sum(), rel=1e-4)


def test_a_cost_moves_a_group_to_the_end(plain):
    first = plain.predict(picture(), suggest="coop")
    best = first.suggestions[0].group
    costed = plain.intervene(first, {}, costs={best: 30})
    assert (costed.policy, costed.suggestions[-1].group) == ("coop", best)
    assert (
        plain.intervene(first, {}, costs={best: 30}, cost_weight=0).suggestions == first.suggestions
    )


@pytest.mark.parametrize("exclusive", [[], ["second"], ["first", "second", "third"]])
@pytest.mark.parametrize(("mode", "said"), [("as-trained", {"first::2": 0.7}), ("guarded", {})])
def test_the_closed_form_equals_running_the_head_for_each_candidate(model, exclusive, mode, said):
    engine = model._engine
    schema = Schema.from_names(model.schema.classes, model.schema.concepts, exclusive)
    regrouped = copy.copy(engine.graphs)
    regrouped.manifest = engine.manifest.model_copy(update={"groups": schema.groups})
    what_if = WhatIf(Engine(regrouped))
    states = [unpack_state(model.predict(image).state) for image in (CLEAN[0], NOISY[0])]
    batch = engine.batch([engine.review(state, said) for state in states])
    every = np.ones((2, len(what_if.questions)), bool)

    assert what_if.additive
    quick = what_if.answers(batch, Mode(mode), every), what_if.slopes(batch)
    what_if.additive = False
    assert quick[0] == pytest.approx(what_if.answers(batch, Mode(mode), every), abs=1e-4)
    assert quick[1] == pytest.approx(what_if.slopes(batch), abs=1e-3)


def test_an_explanation_adds_up_to_the_heads_answer(model):
    first = model.predict(CLEAN[0], mode="as-trained", explain=model.schema.classes)
    second = model.intervene(first, {"first": "0"}, mode="as-trained", explain=model.schema.classes)
    centred = np.log(probs(second)) - np.log(probs(second)).mean()
    for logit, (name, why) in zip(centred, second.explanation.classes.items(), strict=True):
        before = first.explanation.classes[name]
        assert why.baseline + why.bypass + sum(why.contributions.values()) == pytest.approx(
            logit, abs=1e-3
        )
        assert why.baseline == pytest.approx(before.baseline, abs=1e-3)
        assert why.uncorrected_probability == pytest.approx(first.probabilities[name])
        assert {concept.partition("::")[0] for concept in why.changes} == {"first"}
        assert 0 < why.bypass_share < 1
        assert not before.changes


def test_an_answer_says_when_the_guard_overrules_the_head(model):
    flags = []
    for image, row in zip(NOISY, ROWS, strict=True):
        guarded = model.predict(image, corrections=row.concepts, explain=True)
        head = model.intervene(guarded, row.concepts, mode="as-trained")
        assert guarded.explanation.head_label == head.label
        assert guarded.overruled == (guarded.label != head.label)
        flags.append(guarded.overruled)
    assert any(flags)


@pytest.mark.parametrize("mode", MODES)
def test_a_counterfactual_works_and_has_nothing_to_spare(model, mode):
    given, sizes = {"third": CANNOT_JUDGE}, []
    for image, target in itertools.product(CLEAN[:8], model.schema.classes):
        first = model.predict(image)
        if found := model.counterfactual(first, target, given, mode=mode):
            sizes.append(len(found.corrections))
            again = model.intervene(first, given | found.corrections, mode=mode)
            assert (again.label, again.probabilities) == (target, found.prediction.probabilities)
            for spare in found.corrections:
                assert not spare.startswith("third")
                rest = {name: value for name, value in found.corrections.items() if name != spare}
                assert model.intervene(first, given | rest, mode=mode).label != target
    assert min(sizes) == 0 < max(sizes)


def test_a_counterfactual_says_when_there_is_none(model):
    first = model.predict(CLEAN[0], corrections=ROWS[0].concepts)
    (other,) = set(model.schema.classes) - {first.label}
    assert model.counterfactual(first, other, ROWS[0].concepts) is None
