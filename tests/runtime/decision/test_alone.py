"""A lone review takes a quicker road than a batch, and must get the same answer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import onnx
import pytest

from conceptserve_cli._demo import DEMO_BUNDLE
from conceptserve_runtime._bundle import Bundle, Schema, read_bundle
from conceptserve_runtime._decision import (
    UNCORRECTED,
    Engine,
    Guard,
    Mode,
    Task,
    pack_state,
    resolve,
    unpack_state,
)
from conceptserve_runtime._decision._alone import LoneReviews, guard_nodes
from conceptserve_runtime._decision._corrections import Beliefs, Resolved, usual_statements
from conceptserve_runtime._inputs import Prepared
from conceptserve_runtime._onnx import HEAD_INPUTS, BoundHead, cpu_session
from conceptserve_runtime._onnx._reducing import reduced

STORED = Path(__file__).parents[2] / "formats"
BUNDLES = [*STORED.glob("**/*.zip"), *(each.parent for each in STORED.glob("**/manifest.json"))]


def reviews_of(engine, count, mode=None):
    """Random corrections of whole groups, on inputs that are ever more shifted."""
    random, manifest, reviews = np.random.default_rng(0), engine.manifest, []
    inputs = [Prepared(each, "00" * 32) for each in engine.input.synthetic(count)]
    for number, encoded in enumerate(engine.encode(inputs)):
        if "shift_score" in encoded.outputs:
            encoded.outputs["shift_score"] = np.float32([number / 3 - 1])
        said = {}
        for group in (each for each in manifest.groups if random.random() < 0.5):
            name = str(random.choice(group.concepts))
            value = 1.0 if group.exclusive else random.choice([0, 1, random.random()])
            measure = manifest.measured.get(name)
            said[name] = float(measure.amount(random.uniform(0.3, 0.7)) if measure else value)
        reviews.append(engine.review(unpack_state(pack_state(encoded)), said, mode))
    return reviews


def assert_same(alone, together):
    for one, other in zip(alone, together, strict=True):
        for name, value in asdict(other).items():
            is_number = name in ("class_probs", "concept_probs") or isinstance(value, float | list)
            is_number |= name == "interval" and value is not None
            wanted = pytest.approx(value, rel=1e-3, abs=1e-5) if is_number else value
            assert getattr(one, name) == wanted, name


@pytest.mark.parametrize("bundle", sorted(BUNDLES), ids=lambda path: str(path.relative_to(STORED)))
def test_every_stored_bundle_answers_alone_as_its_whole_head_does_in_a_batch(bundle, monkeypatch):
    engine = Engine(bundle, "cpu", 1)
    modes = engine._alone.heads
    assert Mode.AS_TRAINED in modes
    assert (Mode.GUARDED in modes) == (engine.has_guard and engine.task.is_exclusive)
    monkeypatch.setattr(Engine, "_reduce_head", lambda engine: {})
    whole = Engine(bundle, "cpu", 1)
    for mode in modes:
        reviews = reviews_of(engine, 12, mode)
        expected = whole.decide(reviews)
        assert_same([engine.decide([each])[0] for each in reviews], expected)
        assert_same(engine.decide(reviews), expected)


@pytest.mark.parametrize("head_weight", [0, 0.25, 1])
def test_the_guards_nodes_follow_the_heads_weight(head_weight):
    bundle = read_bundle(DEMO_BUNDLE)
    manifest = bundle.manifest.model_copy(update={"guard_head_weight": head_weight})
    engine = Engine(Bundle(manifest, bundle.files), "cpu", 1)
    reviews = [each for each in reviews_of(engine, 30) if each.corrections.settled]
    expected = engine.decide(reviews)
    engine.answer = None  # The road of a batch.
    assert_same([engine.decide([each])[0] for each in reviews], expected)
    assert min(each.trust for each in expected) < 0.5 < max(each.trust for each in expected)


@pytest.mark.parametrize("head_weight", [0, 0.5, 1])
@pytest.mark.parametrize("spread", [1, 10, 60])
def test_the_guards_nodes_agree_with_it_on_probabilities_that_are_all_but_zero(head_weight, spread):
    head = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        g (float[1,1] concept_probs, float[1,10] context, float[1,1] mask, float[1,1] values)
        => (float[1,5] class_probs, float[1,1] concepts) {
            class_probs, evidence_probs = Split<axis = 1, num_outputs = 2>(context)
            concepts = Identity(values)
        }
    """).SerializeToString()
    random, guard = np.random.default_rng(0), Guard(head_weight, 0.02)
    nodes = guard_nodes(guard, prior := np.float32([[0.6, 0.3, 0.09, 0.009, 0.001]]))
    session = cpu_session(reduced(head, ["class_probs", "concepts"], [nodes]), 1)
    shapes = dict.fromkeys(HEAD_INPUTS, (1, 1)) | {"context": (1, 10), **nodes.inputs}
    beliefs = Beliefs(Schema.from_names("abcde", ["big"]))
    alone = LoneReviews({Mode.GUARDED: BoundHead(session, shapes)}, guard, beliefs)
    for _ in range(200):
        before, after, evidence = Task.link(spread * random.standard_normal((3, 1, 5), np.float32))
        belief, shift = np.float32([[random.choice([0, 0.7, 1])], [random.normal(0, 3)]])
        kept = {"concept_probs": belief, "context": np.append(after, evidence)}
        kept |= {UNCORRECTED: before[0], "shift_score": shift}
        got = alone.answer(kept, Resolved({0: 1.0}, (0,)), Mode.GUARDED)
        answer, trust = guard.weigh(before, after, evidence, prior, shift[None], 1 - belief[None])
        np.testing.assert_allclose(got.class_probs, answer, atol=1e-4)
        np.testing.assert_allclose(got.trust, trust, atol=1e-4)


def test_threads_do_not_share_buffers():
    engine = Engine(DEMO_BUNDLE, "cpu", 1)
    reviews = reviews_of(engine, 10) * 40
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda each: engine.decide([each])[0], reviews))
    assert_same(alone, engine.decide(reviews))


def test_the_usual_statements_are_read_as_they_would_be_parsed():
    manifest = read_bundle(DEMO_BUNDLE).manifest
    usual, predicted = usual_statements(manifest), np.ones(len(manifest.concepts), np.float32)
    assert {("first", "9"), ("first::9", True), ("first::9", "absent")} <= usual.keys()
    for statement in usual:
        looked_up, parsed = (resolve(manifest, [statement], predicted, u) for u in (usual, {}))
        assert looked_up.settled == parsed.settled
