"""A trained model of graphs."""

import json
import random

import networkx as nx
import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.molecules import renumbered
from conceptserve_dataio import read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_export._graphs import split_encoder
from conceptserve_runtime import ConceptError, ConceptModel
from conceptserve_runtime._decision import Engine
from conceptserve_runtime._inputs import graph_bytes
from conceptserve_runtime._onnx import cpu_session
from conceptserve_train import TrainConfig, load_run, train
from tests.support.inputs import graph_of, input_bundle, write_labels
from tests.support.pretend_gpu import pretend_gpu

LONE = {"nodes": [{"features": [1, 5]}], "edges": []}


@pytest.fixture(scope="module")
def built():
    return input_bundle("graph")


@pytest.fixture(scope="module")
def model(built):
    return ConceptModel(built.bundle)


@pytest.fixture(scope="module")
def engine(built):
    return Engine(built.bundle, "cpu", 2)


def encoded(engine, graphs):
    rows = engine.encode([engine.prepare(graph=graph_bytes(each)) for each in graphs])
    return np.array([np.concatenate([*each.outputs.values()]) for each in rows])


def test_it_learns_a_feature_and_a_shape_and_is_corrected(built, model):
    assert model.schema.requires == ("input-graph",)
    assert evaluate(built.bundle, built.data).concept_auc > 0.95
    first = model.predict(graph_of(1, 1, 500))
    assert (first.label, model.intervene(first, {"triangle": False}).label) == ("ill", "well")


def test_renumbering_or_batching_changes_no_answer(engine):
    draws = random.Random(0)
    sizes = [*draws.choices(range(1, 40), k=20), 1997]
    graphs = [LONE, *(graph_of(n % 2, n // 2 % 2, n, size) for n, size in enumerate(sizes))]
    alone = np.vstack([encoded(engine, [each]) for each in graphs])
    with_ids = [each | {"nodes": [{"id": 0, **n} for n in each["nodes"]]} for each in graphs]
    shuffled = np.vstack([encoded(engine, [renumbered(each, draws)]) for each in with_ids])
    for other in (shuffled, encoded(engine, graphs), encoded(engine, graphs[::-1])[::-1]):
        np.testing.assert_allclose(other, alone, rtol=1e-3, atol=1e-3)
    assert np.ptp(alone, axis=0).max() > 1


def test_pytorch_and_the_bundle_agree_on_any_size_and_on_no_edges(built, engine):
    network = load_run(built.run)._network
    backbone = cpu_session(split_encoder((built.bundle / "encoder.onnx").read_bytes())[0], 2)
    for graph in (LONE, graph_of(1, 1, 500, size=300)):
        array = engine.prepare(graph=graph_bytes(graph)).array[None]
        expected = network.backbone(torch.from_numpy(array)).detach().numpy()
        np.testing.assert_allclose(backbone.run(None, {"graph": array})[0], expected, 1e-3, 1e-3)


def test_the_marks_are_on_the_nodes_behind_a_concept(engine):
    def marks(graph):
        maps = engine.heat_maps(engine.prepare(graph=graph_bytes(graph))).concepts[:, 0]
        assert maps.shape[1] == len(graph["nodes"])
        return dict(zip(engine.manifest.concepts, maps, strict=True))

    small = marks(graph_of(1, 1, 500, size=8))
    assert small["red"][0] > 0.5 > small["red"][8:].max()
    assert small["triangle"][8:].min() > 0.5 > small["triangle"][0]
    assert np.isfinite(marks(LONE)["red"]).all()  # Without its node, nothing is left.
    # Here neighbours share a run of the encoder.
    assert len(set(marks(graph_of(1, 1, 500, size=1000))["red"])) <= 34


def test_a_graph_unlike_the_training_ones_is_flagged(model):
    assert not model.predict(graph_of(1, 0, 500)).shifted
    dense = nx.complete_graph(12)
    nx.set_node_attributes(dense, [0, 5], "features")
    nx.set_edge_attributes(dense, [1], "features")
    assert model.predict(graph=nx.node_link_data(dense, edges="edges")).refer_reasons == (
        "shifted",
    )
    with pytest.raises(ConceptError, match=r"what `networkx\.node_link_data` returns"):
        model.predict(dense)


def test_the_commands_take_a_file_a_folder_and_a_table(built, model, run_command, tmp_path):
    file, expected = built.given["graph"], model.predict(**built.given)
    (table := tmp_path / "t.csv").write_text(f"id,graph\n7,{file}\n")
    ended = run_command("predict", file, table, file.parent, "--bundle", built.bundle, "--json")
    lines = [json.loads(line) for line in ended.out.splitlines()]
    assert (ended.code, len(lines), lines[1]["columns"]["id"]) == (0, 242, "7")
    assert lines[0]["concepts"] == lines[1]["concepts"] == pytest.approx(expected.concepts)
    assert model.predict([graph_of(1, 1), graph_of(0, 1)])["label"].tolist() == ["ill", "well"]
    for more in ([], ["--bundle", built.bundle]):
        assert not run_command("preview", file, "--out", tmp_path / "a.png", *more).code
        assert np.asarray(Image.open(tmp_path / "a.png")).min() < 100


def test_suggested_rows_come_with_their_graphs(built, run_command, tmp_path):
    data = read_data(built.data)
    rows = [
        {"graph": path, "label": data.schema.classes[label], "red": known, "triangle": known}
        for at, (path, label) in enumerate(zip(data.graphs, data.labels, strict=True))
        for known in [at % 2 if at < 20 else ""]
    ]
    flags = "--count", 2, "--out", tmp_path / "work"
    ended = run_command("data", "suggest", built.run, write_labels(tmp_path / "few", rows), *flags)
    assert (ended.code, len([*(tmp_path / "work").glob("inputs/*/*.json")])) == (0, 2)


def test_it_loads_where_there_is_a_gpu(built, model):
    with pretend_gpu():
        on_gpu = ConceptModel(built.bundle, device="cuda")
    expected = model.predict(**built.given).concepts
    assert on_gpu.predict(**built.given).concepts == pytest.approx(expected, abs=1e-5)


def test_cem_learns_too_and_a_run_continues(built, tmp_path):
    config = TrainConfig(family="cem", hidden_layers=(16,), epochs=6, learning_rate=0.02)
    first = train(built.data, tmp_path / "first", config)
    second = train(built.data, tmp_path / "second", TrainConfig(start_from=first.path, epochs=2))
    assert second._record.graph == first._record.graph
    assert second.metrics["validation"]["concept_auc"] > 0.75


def test_a_cbm_reads_the_direction_of_bare_graphs_and_a_row_beside_them(tmp_path):
    def star(is_outward, size):
        graph = nx.star_graph(size, nx.Graph)
        arcs = nx.DiGraph(edge[:: 1 if is_outward else -1] for edge in graph.edges)
        return nx.node_link_data(arcs, edges="edges")

    records = []
    for row in range(80):
        outward, old = row % 2, row // 2 % 2
        (tmp_path / f"{row}.json").write_text(json.dumps(star(outward, 2 + row // 16)))
        cells = {"age": 30 + 40 * old + row % 7, "outward": outward, "old": old}
        split = ("train", "train", "val")[row // 4 % 3]
        records.append({"graph": f"{row}.json", "label": outward and old, "split": split, **cells})
    settings = {"hidden_layers": (8,), "epochs": 30, "batch_size": 16, "learning_rate": 0.03}
    config = TrainConfig(family="cbm", input="graph", features=("age",), **settings)
    run = train(write_labels(tmp_path, records), tmp_path / "run", config)
    engine = Engine(export(run, tmp_path / "stars").path)
    assert engine.input.summary().startswith("a directed graph, with 0 features on a node")

    cases = [(outward, old, 3 + outward + 2 * old) for outward in (0, 1) for old in (0, 1)]
    batch = [
        engine.prepare(graph=graph_bytes(star(outward, size)), features={"age": 33 + 40 * old})
        for outward, old, size in cases
    ]
    found = [each.outputs["concept_probs"].round().tolist() for each in engine.encode(batch)]
    assert found == [[outward, old] for outward, old, _ in cases]
    assert engine.heat_maps(batch[2]).concepts.shape == (2, 1, 5)
    assert len(engine.input.preview(batch[2]).nodes) == 5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"backbone": "resnet50"}, "The backbone for a graph is 'gin' or 'gin-max'"),
        ({"freeze_backbone": True}, "starts from random weights"),
        ({"image_size": 64}, "are for images, not for a graph"),
    ],
)
def test_a_setting_that_does_not_suit_graphs_is_refused(built, tmp_path, settings, cause):
    with pytest.raises(ConceptError, match=cause):
        train(built.data, tmp_path / "run", TrainConfig(**settings))


def test_a_lower_precision_is_refused_by_name(built, tmp_path):
    with pytest.raises(ConceptError, match="a graph cannot be exported in fp16"):
        export(built.run, tmp_path / "low", precision="fp16")
