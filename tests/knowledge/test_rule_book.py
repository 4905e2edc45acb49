"""CMR's book: a person's rules in it, its selector's resets, and verifying a property."""

import itertools
import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from conceptserve_cli._rules import verify
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle import Bundle, Manifest, read_bundle, write_bundle
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families import CMR
from tests.support.training import FEATURES

QUICK = {"features": FEATURES, "hidden_layers": (32,), "batch_size": 64, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def trained(table_data, tmp_path_factory):
    """A run with two given conjunctions, and the epochs at which its selector was reset."""
    folder, resets, reset = tmp_path_factory.mktemp("cmr"), [], CMR.reset_selector
    (folder / "rules.txt").write_text("b: big and (shape::flat or shape::round)")

    def recorded(family, optimizer, seed):
        resets.append(seed)
        reset(family, optimizer, seed)

    config = TrainConfig(family="cmr", logic=folder / "rules.txt", epochs=8, **QUICK)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CMR, "reset_selector", recorded)
        return train(table_data, folder / "run", config), resets


def manifest_of(run, **fields):
    task = run._record.task
    fields = run._network.family._manifest_fields(task) | fields
    return Manifest(**task.model_dump(), name="m", family="cmr", feature_names=FEATURES, **fields)


def test_given_rules_stay_in_the_book_and_the_rest_is_learned(trained):
    run, resets = trained
    assert manifest_of(load_run(run.path)).rule_book["b"][:2] == ("1-1--", "1--1-")
    assert run.metrics["validation"]["task_accuracy_all_corrected"] == 1
    assert resets == [1, 2, 3]


def test_a_reset_draws_the_selector_anew_and_keeps_rules_and_concepts(trained):
    family = load_run(trained[0].path)._network.family
    optimizer = torch.optim.AdamW(family.parameters())
    sum(parameter.sum() for parameter in family.parameters()).backward()
    optimizer.step()
    before = {name: value.clone() for name, value in family.state_dict().items()}
    family.reset_selector(optimizer, seed=0)

    changed = {name for name, value in family.state_dict().items() if not value.equal(before[name])}
    assert {name.partition(".")[0] for name in changed} == {"selector", "input_layer"}
    assert family.input_layer.weight[:5].equal(before["input_layer.weight"][:5])
    momentum = optimizer.state[family.input_layer.weight]["exp_avg"]
    assert (momentum[:5].all(), momentum[5:].any()) == (True, False)
    assert not any(parameter in optimizer.state for parameter in family.selector.parameters())


def test_rules_run_on_rounded_concepts_except_in_an_earlier_run(trained, tmp_path):
    def rounding_matters(run):
        family, p = run._network.family, torch.tensor([[0.7, 0.2, 0.6, 0.3, 0.1]])
        torch.nn.init.zeros_(family.selector[1].weight)
        context = torch.zeros(1, family.book[0] * family.book[1])
        return not torch.allclose(
            *(family.predict(p, context, p, q)["logits"] for q in (p, p.round()))
        )

    for file in trained[0].path.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    record = json.loads((tmp_path / "config.json").read_text())
    del record["config"]["options"]["hard_concepts"]
    (tmp_path / "config.json").write_text(json.dumps(record))
    assert not rounding_matters(load_run(trained[0].path))
    assert rounding_matters(load_run(tmp_path))


def test_given_rules_must_not_overlap(table_data, tmp_path):
    config = TrainConfig(family="cmr", options={"rules": {"a": "big", "b": "dark"}}, **QUICK)
    with pytest.raises(ConceptError, match=r"overlaps.*`big and dark`"):
        train(table_data, tmp_path / "run", config)


CLAIMS = {
    "big": lambda big, dark, shape: big,
    "not shape::tall or dark": lambda big, dark, shape: shape != 2 or dark,
    "shape::flat or shape::round": lambda big, dark, shape: shape < 2,
    "not (big and dark) and not shape::flat": lambda big, dark, shape: not (big and dark) and shape,
}


@settings(max_examples=60, derandomize=True)
@given(st.text("10---", min_size=5, max_size=5), st.sampled_from(list(CLAIMS)))
def test_a_verdict_is_that_of_trying_every_case(trained, signs, claim):
    def allowed(big, dark, shape):
        bits = [big, dark, *(int(shape == n) for n in range(3))]
        return all(sign in ("-", str(bit)) for sign, bit in zip(signs, bits, strict=True))

    cases = (case for case in itertools.product((0, 1), (0, 1), range(3)) if allowed(*case))
    verdict = verify(manifest_of(trained[0], rule_book={"a": (signs,)}), f"a: {claim}")
    assert verdict.holds == all(CLAIMS[claim](*case) for case in cases)


def test_rules_shows_given_rules_a_counterexample_and_sparse_weights(
    table_bundle, tmp_path, run_command
):
    bundle = read_bundle(table_bundle)
    (label, *_), (first, second, *rest) = bundle.manifest.classes, bundle.manifest.concepts
    fields = {
        "logic": {label: first},
        "rule_book": {label: ("1-" + "-" * len(rest), "-0" + "-" * len(rest))},
        "label_weights": {label: {first: 0.5, second: -2.0}},
    }
    write_bundle(
        Bundle.seal(bundle.manifest.model_copy(update=fields), bundle.files), tmp_path / "b"
    )

    lines = [
        " ".join(line.split()) for line in run_command("rules", tmp_path / "b").out.splitlines()
    ]
    assert [lines[1], *lines[-2:]] == [f"{label}: {first}", f"-2 {second}", f"+0.5 {first}"]
    shown = json.loads(run_command("rules", tmp_path / "b", "--json").out)
    assert list(shown["label_weights"][label]) == [second, first]
    failed = run_command("rules", tmp_path / "b", "--verify", f"{label}: {first}")
    assert (failed.code, f"not {second} and not {first}" in failed.out) == (1, True)
    assert (
        "no fixed book" in run_command("rules", table_bundle, "--verify", f"{label}: {first}").err
    )
