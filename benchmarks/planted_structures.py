"""Generated data whose structure is known: graphs with house motifs, and signals with a latch."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

import networkx as nx
import numpy as np

#: The parts of a house, as `networkx.house_graph` numbers its nodes.
HOUSE_ROLES = ("floor", "floor", "middle", "middle", "roof")
LATCH_CHANNELS = ("set", "clear", "noise")
_SPLITS = ("train", "train", "train", "val", "test")
_PULSE_RATE, _NOISE = 0.06, 0.1


def house_graph(random: np.random.Generator, *, house: bool, ring: bool) -> nx.Graph:
    """A Barabási-Albert tree, with a house or a ring of five or both. Nodes have no features.

    Each node's `role` says what it is part of. No model reads that.
    """
    graph = nx.barabasi_albert_graph(size := int(random.integers(10, 25)), 1, seed=random)
    nx.set_node_attributes(graph, "other", "role")
    motifs = [(nx.house_graph(), HOUSE_ROLES)] * house + [(nx.cycle_graph(5), ["other"] * 5)] * ring
    for motif, roles in motifs:
        nx.set_node_attributes(motif, dict(enumerate(roles)), "role")
        first, graph = len(graph), nx.disjoint_union(graph, motif)
        graph.add_edge(first, int(random.integers(size)))
    return graph


def house_folder(folder: Path, rows: int = 1000, seed: int = 0) -> Path:
    """The concepts are `house` and `ring`, and the label says whether there is a house."""
    random, records = np.random.default_rng(seed), []
    (folder / "graphs").mkdir(parents=True)
    for row in range(rows):
        house, ring, name = row % 2, row // 2 % 2, f"graphs/{row}.json"
        graph = house_graph(random, house=bool(house), ring=bool(ring))
        (folder / name).write_text(json.dumps(nx.node_link_data(graph, edges="edges")))
        records.append([name, ("no house", "house")[house], _SPLITS[row // 4 % 5], house, ring])
    return _with_labels(folder, ["graph", "label", "split", "house", "ring"], records)


def latch_signal(random: np.random.Generator, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns [steps, channels], and whether the latch is on after each step. It starts off."""
    events = random.choice(3, steps, p=[_PULSE_RATE, _PULSE_RATE, 1 - 2 * _PULSE_RATE])
    pulses = np.stack([events == 0, events == 1, random.random(steps) < _PULSE_RATE], axis=1)
    last = np.maximum.accumulate(np.where(events < 2, np.arange(steps), -1))
    return pulses + random.normal(0, _NOISE, pulses.shape), (last >= 0) & (events[last] == 0)


def latch_folder(folder: Path, rows: int = 1000, steps: int = 50, seed: int = 0) -> Path:
    """A pulse in one channel sets the latch, one in another clears it, and a third means nothing.

    The label is the latch after the last step. Nothing is said of any earlier one.
    """
    random, records = np.random.default_rng(seed), []
    (folder / "signals").mkdir(parents=True)
    for row in range(rows):
        (signal, is_on), name = latch_signal(random, steps), f"signals/{row}.csv"
        np.savetxt(folder / name, signal, "%.3f", ",", header=",".join(LATCH_CHANNELS), comments="")
        records.append([name, "on" if is_on[-1] else "off", _SPLITS[row % 5], int(is_on[-1])])
    return _with_labels(folder, ["signal", "label", "split", "set_last"], records)


def _with_labels(folder: Path, header: list[str], records: Iterable[list[object]]) -> Path:
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *records])
    return folder
