"""The family `causal`: a correction moves what lies downstream, and nothing else."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from benchmarks.knowledge import EDGES, NODES, caused
from conceptserve import Client
from conceptserve_export import export
from conceptserve_runtime import ConceptError, Schema
from conceptserve_train import TrainConfig, load_run, train
from conceptserve_train._families import Causal
from conceptserve_train._families._knowledge._graph import depths
from conceptserve_train._families._knowledge._structure import learn_graph
from tests.support.servers import server_process
from tests.support.training import FEATURES

COLUMNS = tuple(f"x_{node}" for node in NODES)
QUICK = {"hidden_layers": (32,), "batch_size": 128, "learning_rate": 0.01}
TRUE_EDGES = {tuple(edge.split()) for edge in EDGES}
DOWNSTREAM = {"a": "bcde", "b": "d", "c": "e", "f": "e"}
SCHEMA = Schema.from_names("xy", ["p", "q::1", "q::2", "q::3", "r", "s", "t"], exclusive="q")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return caused(tmp_path_factory.mktemp("caused") / "data", seed=0, rows=2500)


@pytest.fixture(scope="module")
def run(data):
    config = TrainConfig(graph=data / "graph.txt", features=COLUMNS, epochs=6, **QUICK)
    return train(data, data.with_name("run"), config)


@pytest.fixture(scope="module")
def bundle(run):
    return export(run.path, run.path.with_name("bundle")).path


@settings(max_examples=25, derandomize=True)
@given(
    st.permutations("pqrst"),
    st.lists(st.booleans(), min_size=10, max_size=10),
    st.sets(st.sampled_from("pqrst")),
)
def test_in_any_graph_only_what_a_correction_reaches_moves(order, kept, corrected):
    forward = [(cause, effect) for at, cause in enumerate(order) for effect in order[at + 1 :]]
    edges = [edge for edge, keep in zip(forward, kept, strict=True) if keep]
    torch.manual_seed(0)
    family = Causal(SCHEMA, 4, Causal.Options(edges=[*edges, ("p", "label")])).eval()
    torch.nn.init.normal_(family.mechanisms.direct)
    reached = set(corrected)
    for cause, effect in edges:
        reached |= {effect} if cause in reached else set()

    p, context = family.encode(torch.randn(1, 4))
    mask = torch.tensor([[float(name[0] in corrected) for name in SCHEMA.concepts]])
    before = family.head(p, context, 0 * mask, p)
    after = family.head(p, context, mask, 1 - p.round())
    moved = (after["concepts"] != p)[0].tolist()
    assert moved == [name[0] in reached for name in SCHEMA.concepts]
    assert before["logits"].equal(after["logits"]) == ("p" not in reached)
    # The walk is long enough: to confirm what the model believed changes nothing.
    torch.testing.assert_close(family.head(p, context, mask, p)["concepts"], p)


def test_a_cause_acts_through_its_effect_and_not_past_a_corrected_one(run):
    def answer(**said):
        mask = torch.tensor([[float(node in said) for node in NODES]])
        values = torch.tensor([[float(said.get(node, 0)) for node in NODES]])
        outputs = run._network.family.head(*run._network(torch.full((1, 7), 0.5)), mask, values)
        return dict(zip(NODES, outputs["concepts"][0].tolist(), strict=True)), outputs["logits"]

    assert answer(a=1)[0]["d"] > 0.7 > 0.3 > answer(a=0)[0]["d"]
    assert answer(a=1, b=0, c=1)[1].equal(answer(a=0, b=0, c=1)[1])


def test_with_no_file_it_learns_the_graph_and_the_run_keeps_it(data, tmp_path):
    config = TrainConfig(family="causal", features=COLUMNS, epochs=1, **QUICK)
    run = load_run(train(data, tmp_path / "run", config).path)
    fields = run._network.family._manifest_fields(run._record.task)
    assert (set(fields["causes"]), fields["causes_given"]) == (TRUE_EDGES, False)


def test_a_learned_graph_finds_an_xor_and_keeps_to_its_depth_despite_gaps():
    random = np.random.default_rng(0)
    chain = np.cumsum(random.random((3000, 6)) < [0.5, *[0.1] * 5], axis=1) % 2
    pair = random.integers(0, 2, (3000, 2))
    concepts = np.where(random.random((3000, 8)) < 0.2, -1, np.hstack([chain, pair]))
    matrix = learn_graph(np.column_stack([concepts, pair.sum(axis=1) % 2]), depth=2)
    assert np.flatnonzero(matrix[:, -1]).tolist() == [6, 7]
    assert depths(matrix[:-1, :-1]).max() == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("big -> dark\ndark -> shape\n\nshape::flat -> big",
         r"cycle: big -> dark -> shape -> big \(line 1, line 2, line 4\)"),
        ("big -> label\ndark -> dark", r"cycle: dark -> dark \(line 2\)"),
        ("big -> label\nbig -> darc", r"line 2: there is no concept 'darc'\. Did you mean 'dark'"),
        ("label -> big", "line 1: the label cannot be a cause"),
        ("big -> dark", "gives the label no cause"),
        ("big, dark", "line 1: 'big, dark' is not CAUSE -> EFFECT"),
        ("big <-> dark", "line 1: .* is not CAUSE -> EFFECT"),
    ],
)  # fmt: skip
def test_a_wrong_graph_is_refused_with_its_lines(table_data, tmp_path, text, message):
    (path := tmp_path / "graph.txt").write_text(text)
    with pytest.raises(ConceptError, match=message):
        train(table_data, tmp_path / "run", TrainConfig(graph=path, features=FEATURES))


def test_a_graph_counts_by_what_it_says_and_cannot_change_in_a_run(run, data, tmp_path):
    typed = (
        "# Again\r\nA → B → D → Label\r\n- a-->c\r\nc -> e;\r\nf\t=> e\r\ne -> label\r\na -> b\r\n"
    )
    (path := tmp_path / "graph.txt").write_text(typed, "utf-8-sig")
    config = run._record.config.model_copy(update={"graph": path})
    assert train(data, run.path, config).metrics == run.metrics

    path.write_text("a -> label")
    with pytest.raises(ConceptError, match="a run with different edges"):
        train(data, run.path, config)
    with pytest.raises(ConceptError, match="`edges` cannot change"):
        train(data, tmp_path / "run", TrainConfig(start_from=run.path, graph=path))


@pytest.mark.slow
def test_as_served_a_correction_leaves_the_rest_exactly_as_it_was(bundle):
    with server_process(bundle) as server, Client(server.address) as client:
        first = client.predict(features=dict.fromkeys(COLUMNS, 0.4))
        for node in NODES:
            after = client.intervene(first, {node: first.concepts[node] < 0.5})
            moved = {name for name in NODES if after.concepts[name] != first.concepts[name]}
            assert moved == {node, *DOWNSTREAM.get(node, "")}
        unrelated = client.intervene(first, {"g": first.concepts["g"] < 0.5})
        assert unrelated.probabilities == pytest.approx(first.probabilities, abs=1e-6)


@pytest.mark.slow
def test_rules_draws_the_graph(bundle, run_command, tmp_path):
    lines = run_command("rules", bundle, "--picture", tmp_path / "graph.png").out.splitlines()
    assert {tuple(line.split(" -> ")) for line in lines if line[0] != "#"} == TRUE_EDGES
    assert lines[-1] == "# With no cause and no effect: g"
    assert Image.open(tmp_path / "graph.png").convert("L").getextrema()[0] < 50

    shown = json.loads(run_command("rules", bundle, "--json").out)
    assert ({*map(tuple, shown["causes"])}, shown["causes_given"]) == (TRUE_EDGES, True)
    assert ".png, .svg or .pdf" in run_command("rules", bundle, "--picture", tmp_path / "x.doc").err
