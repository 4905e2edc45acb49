"""Reading and drawing networkx's node-link JSON."""

import json

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conceptserve_dataio import read_data
from conceptserve_runtime import ConceptError
from conceptserve_runtime._bundle import GraphFormat
from conceptserve_runtime._inputs import (
    GraphInput,
    draw_graph,
    fit_graph_format,
    graph_bytes,
    read_graph,
)
from tests.support.inputs import graph_of, write_labels

KIND = GraphInput(GraphFormat(node_features=2, edge_features=1, feature_names=("red", "weight")))
NODES = [{"id": "a", "features": [1, 2.5]}, {"id": "b", "features": [0, 3]}]
EDGE = {"source": "a", "target": "b", "features": [1]}
BACK = EDGE | {"source": "b", "target": "a"}


def file(**changes):
    fields = {"nodes": NODES, "edges": [EDGE]} | changes
    return json.dumps({key: value for key, value in fields.items() if value is not None}).encode()


def prepared(content, kind=KIND):
    return kind.prepare(content, None, 0, None)


def arcs_of(graph):
    return sorted(map(tuple, np.c_[graph.arcs, graph.arc_features].tolist()))


def test_an_edge_is_two_arcs_after_the_nodes():
    assert prepared(file()).array.tolist() == [
        [1, 0, 0, 1, 2.5],
        [1, 0, 0, 0, 3],
        [2, 0, 1, 1, 0],
        [2, 1, 0, 1, 0],
    ]


@pytest.mark.parametrize(
    "content",
    [
        file(edges=None, links=[EDGE]),
        file(edges=[BACK]),
        file(edges=[EDGE, BACK, EDGE]),
        file(edges=[EDGE, BACK], directed=True),
        file(edges=[EDGE | {"features": 1, "weight": 7}], graph=[]),
        file(nodes=[NODES[0] | {"features": [True, 2.5], "label": "\ud800 é"}, NODES[1]]),
        file(
            nodes=[{"features": n["features"]} for n in NODES],
            edges=[EDGE | {"source": 0, "target": 1}],
        ),
        file().replace(b'"a"', b"[0, 1]").replace(b'"b"', b'"[0, 1]"'),
        file().replace(b",", b",\r\n\t"),
        *(file().decode().encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be")),
        graph_bytes(
            {"nodes": [n | {"features": np.array(n["features"])} for n in NODES], "edges": [EDGE]}
        ),
    ],
)
def test_other_ways_to_write_a_graph_give_the_same_input(content):
    assert prepared(content).digest == prepared(file()).digest
    assert KIND.preview(prepared(content)).nodes[0].name.encode()


@pytest.mark.parametrize(
    ("content", "reason", "cause"),
    [
        (b"", "GRAPH_UNREADABLE", "is not JSON"),
        (file()[:-9], "GRAPH_UNREADABLE", "line 1 column"),
        (b"[" * 100_000, "GRAPH_UNREADABLE", "is not JSON"),
        (b"\x89PNG\r\n", "GRAPH_UNREADABLE", "is not JSON"),
        (b"[1]", "GRAPH_UNREADABLE", "has no `nodes`"),
        (file(edges=None), "GRAPH_UNREADABLE", "has no `edges`"),
        (file(links=[]), "GRAPH_UNREADABLE", "both `edges` and `links`"),
        (file(nodes={"a": 1}), "GRAPH_UNREADABLE", "must be a list"),
        (file(edges=[["a", "b"]]), "GRAPH_UNREADABLE", "Each is an object"),
        (file(edges=[{"source": "a"}]), "GRAPH_UNREADABLE", "no `target` in its edge number 1"),
        (file(directed="false"), "GRAPH_UNREADABLE", "true or false"),
        (file(nodes=[]), "EMPTY_GRAPH", "no node"),
        (file(nodes=NODES * 2), "DUPLICATE_NODE", "the id 'a'"),
        (file(edges=[EDGE | {"target": "B"}]), "UNKNOWN_NODE", "no node with the id 'B'"),
        (file(edges=[EDGE, BACK | {"features": [0]}]), "DUPLICATE_EDGE", "from 'b' to 'a' twice"),
        (file(nodes=[NODES[0], {"id": "b"}]), "WRONG_FEATURE_COUNT", "0 on its node 'b'"),
        (file(nodes=[{"id": "a"}, {"id": "b"}]), "WRONG_FEATURE_COUNT", "the model takes 2"),
        (file(edges=[EDGE | {"features": []}]), "WRONG_FEATURE_COUNT", "0 `features` on each edge"),
        (file(graph={"feature_names": ["red"]}), "WRONG_FEATURE_COUNT", "`feature_names`"),
        (file(graph={"feature_names": ["weight", "red"]}), "UNKNOWN_FEATURE", "takes 'red' there"),
        *(
            (file().replace(b"2.5", value), "INVALID_FEATURE_VALUE", "of its node 'a'")
            for value in (b'"2.5"', b"null", b"NaN", b"1e300", b"9" * 400, b"[2]")
        ),
        (file(directed=True), "GRAPH_DIRECTED", "set `directed` to false"),
        (file(nodes=[{}] * 2001), "GRAPH_TOO_LARGE", "2,001 nodes, and at most 2,000"),
        (file(edges=[{}] * 10_001), "GRAPH_TOO_LARGE", "10,001 edges"),
        (file(nodes=[{"features": [0] * 1025}]), "GRAPH_TOO_LARGE", "1,025 features"),
        (b" " * (8 << 20) + file(), "GRAPH_TOO_LARGE", "bytes"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_wrong_graph_is_refused_with_its_cause(content, reason, cause):
    with pytest.raises(ConceptError) as refused:
        prepared(content)
    assert (refused.value.reason, refused.value.field) == (reason, "graph")
    assert cause in refused.value.message


@given(
    st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]),
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.integers(0, 2)), max_size=12),
)
def test_the_arcs_are_those_that_networkx_has(kind, edges):
    graph = nx.empty_graph(5, kind)
    graph.add_edges_from((a, b, {"features": [value]}) for a, b, value in edges)
    read = read_graph(graph_bytes(nx.node_link_data(graph, edges="edges")))
    arcs = sorted((a, b, *value) for a, b, value in graph.to_directed().edges(data="features"))
    assert arcs_of(read) == arcs
    assert read.is_directed() == (arcs != sorted((b, a, value) for a, b, value in arcs))
    drawn = draw_graph(read, 100)
    assert ((drawn.places > 0) & (drawn.places < 1)).all()


def test_the_format_is_that_of_most_graphs_and_directed_if_one_is():
    graphs = [file(edges=[])] * 3 + [file(nodes=[{}], edges=[]), file(directed=True)]
    found = fit_graph_format(map(read_graph, graphs))
    assert found == GraphFormat(node_features=2, edge_features=1, directed=True)
    assert prepared(file(edges=[]), GraphInput(found)).array.shape == (2, 5)


def test_a_drawing_keeps_neighbours_near_and_has_its_nodes_where_it_says():
    grid = nx.node_link_data(nx.grid_2d_graph(4, 9), edges="edges")
    graph = read_graph(graph_bytes(grid))
    pixels, places, radius = draw_graph(graph, 600, np.arange(36) == 7)
    centres = places * pixels.shape[1::-1]
    apart = np.linalg.norm(centres[:, None] - centres, axis=2) + 1000 * np.eye(36)
    assert apart.min() > 2 * 600 * radius
    assert apart[*graph.arcs.T].max() < 1.4 * apart.min()
    x, y = (centres - (0, 0.7 * 600 * radius)).round().astype(int).T
    assert np.flatnonzero(pixels[y, x, 2] < 100).tolist() == [7]


def test_the_check_names_each_wrong_file_and_class_folders_are_read(run_command, tmp_path):
    for number in range(8):
        (folder := tmp_path / ("even", "odd")[number % 2]).mkdir(exist_ok=True)
        (folder / f"{number}.json").write_text(json.dumps(graph_of(0, 0, number)))
    assert [path.name for path in read_data(tmp_path, discover=1).graphs][:2] == [
        "0.json",
        "2.json",
    ]

    (tmp_path / "odd/1.json").write_bytes(file(nodes=[{"id": "a"}, {"id": "b"}]))
    (tmp_path / "odd/3.json").write_bytes(file()[:20])
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*.json"))
    write_labels(
        tmp_path, [{"graph": f, "label": f.parent, "c": n % 2} for n, f in enumerate(files)]
    )
    told = run_command("data", "check", tmp_path).out
    assert "1.json: The graph has 0 `features` on each node, and the model takes 2." in told
    assert "3.json: The graph is not JSON" in told
