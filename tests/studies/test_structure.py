"""GCExplainer, the neuron analysis and MEME."""

import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import torch

from benchmarks.planted_structures import LATCH_CHANNELS, latch_folder, latch_signal
from conceptserve_export import export
from conceptserve_runtime import ConceptError
from conceptserve_runtime._inputs import graph_bytes, read_graph
from conceptserve_studies._analyze._structure._machine import Steps, extract_machine, step_values
from conceptserve_studies._analyze._structure._machine_picture import machine_picture
from conceptserve_studies._analyze._structure._motifs import Nodes, find_motifs
from conceptserve_studies._analyze._structure._neurons import explain_neurons
from conceptserve_train import TrainConfig, train
from conceptserve_train._backbones import RecurrentBackbone
from tests.support.inputs import graph_of, input_bundle


def planted_nodes(seeds):
    """Neuron 0 is active in triangles, 1 on the red node's heavy neighbours, and 2 at random."""
    graphs, states, random = [], [], np.random.default_rng(seeds[0])
    for seed in seeds:
        given = graph_of(1, seed % 2, seed)
        graph, network = (
            read_graph(graph_bytes(given)),
            nx.node_link_graph(given, multigraph=False, edges="edges"),
        )
        graph = replace(graph, nodes=np.c_[graph.nodes[:, 0], graph.nodes[:, 1] > 5])
        in_triangle = np.array([*nx.triangles(network).values()])
        near = np.isin(np.arange(len(graph)), [*network[0]]) * graph.nodes[:, 1]
        states.append(np.c_[3 * in_triangle, near, 0.1 * (random.random(len(graph)) < 0.2)])
        graphs.append(graph)
    return Nodes(graphs, np.array(seeds) % 2, np.vstack(states).astype(np.float32))


def test_the_neuron_analysis_finds_planted_formulas_and_none_for_noise():
    neurons, pictures = explain_neurons(
        planted_nodes(range(60)), planted_nodes(range(60, 99)), ["red", "heavy"]
    )
    found = {each.number: each for each in neurons}
    assert (found[0].formula, found[0].score) == ("in a triangle", pytest.approx(1))
    assert {*found[1].formula.split(" and ")} == {"heavy", "next to [red]"}
    assert found[1].score == pytest.approx(1)
    assert found[2].score < 0.3
    assert all(pictures)


def test_completeness_is_measured_on_the_held_out_graphs():
    known, unseen = planted_nodes(range(60)), planted_nodes(range(60, 100))
    motifs, _ = find_motifs(known, unseen, 3, ["no", "yes"])
    assert (motifs.completeness, motifs.completeness_of_none) == (1, 0.5)
    assert motifs.clusters[0].present == {"no": 0, "yes": 1}
    assert (
        find_motifs(known, replace(unseen, labels=1 - unseen.labels), 3, "ab")[0].completeness == 0
    )
    blind = replace(known, states=0 * known.states)
    assert (
        len(find_motifs(blind, replace(unseen, states=0 * unseen.states), 3, "ab")[0].clusters) == 1
    )


def test_analyze_shows_a_graph_models_motifs_and_neurons(run_command, tmp_path):
    built = input_bundle("graph")
    ended = run_command(
        "analyze", built.bundle, built.data, "--out", tmp_path / "a.html", "--clusters", 12
    )
    found, page = json.loads((tmp_path / "a.json").read_text()), (tmp_path / "a.html").read_text()
    assert "GCExplainer finds 12 motif(s)" in ended.out
    assert found["motifs"]["completeness"] > 0.9 > found["motifs"]["completeness_of_none"]
    assert found["neurons"][0]["formula"] in ended.out
    assert page.count('alt="A node of motif') >= 12 <= page.count('alt="A node of neuron')
    other = input_bundle("signal")
    ended = run_command(
        "analyze", other.bundle, other.data, "--out", tmp_path / "b.html", "--clusters", 3
    )
    assert "--clusters goes with a model of graphs" in ended.err


def test_analyze_finds_the_latch_in_a_recurrent_network(run_command, tmp_path):
    data = latch_folder(tmp_path / "data", rows=400, steps=16)
    run = train(data, tmp_path / "run", TrainConfig(backbone="gru", epochs=25, learning_rate=0.02))
    ended = run_command(
        "analyze", export(run, tmp_path / "latch").path, data, "--out", tmp_path / "a.html"
    )
    machine = json.loads((tmp_path / "a.json").read_text())["state_machine"]
    assert machine["agreement"] >= 0.95 > 0.8 > machine["agreement_of_none"]
    labels = {state["number"]: state["label"] for state in machine["states"]}
    ways = {(labels[way["target"]], *way["when"].split()[:2]) for way in machine["transitions"]}
    assert ways == {("on", "set", ">"), ("off", "clear", ">")}
    assert f"{machine['agreement']:.1%} of steps" in ended.out
    assert 'alt="The state machine' in (tmp_path / "a.html").read_text()
    with pytest.raises(ConceptError, match="A GRU has one layer"):
        train(data, tmp_path / "deep", TrainConfig(backbone="gru", hidden_layers=(4, 4)))


def counter_steps(seed, modulo):
    """A network that counts the pulses of one channel, and answers 1 at each full round."""
    random = np.random.default_rng(seed)
    inputs = np.stack([latch_signal(random, 60)[0] for _ in range(100)]).astype(np.float32)
    counts = (inputs[..., 0] > 0.5).cumsum(axis=1) % modulo
    return Steps(inputs, np.eye(modulo, dtype=np.float32)[counts], (counts == 0).astype(int))


def test_a_machine_gets_as_many_states_as_it_needs_and_follows_its_own():
    known, unseen = counter_steps(0, 3), counter_steps(1, 3)
    machine = extract_machine(known, unseen, None, LATCH_CHANNELS, ["$no$", "round"])
    assert (len(machine.states), len(machine.transitions), machine.agreement) == (3, 3, 1)
    assert len(machine_picture(machine).axes[0].texts) == 9
    # Given the network's own last state, two states would be wrong only at a few of the pulses.
    assert extract_machine(known, unseen, 2, LATCH_CHANNELS, "ab").agreement < 0.85


def test_a_long_signals_steps_are_those_of_the_network_and_look_at_nothing_later():
    signal, backbone = torch.zeros(1, 1, 503), RecurrentBackbone(1, 503, 4)
    quiet = backbone.with_states(signal)[1]
    signal[0, 0, 302] = 5
    changed = (backbone.with_states(signal)[1] != quiet).any(dim=2)[0]
    values, names = step_values(signal.numpy(), len(changed), ["II"])
    assert names == ["lowest II", "highest II"]
    assert values[0, :, 1].nonzero()[0].tolist() == [int(changed.nonzero()[0])]
