"""Trains a graph network to take one step of breadth-first search, through two concepts.

    python -m examples.breadth_first [--out BUNDLE] [--seed 0]
    conceptserve rules BUNDLE

After Georgiev et al., "Algorithmic Concept-based Explainable Reasoning", AAAI 2022. One request
asks whether one node is visited after the next step, and the caller loops. The network trains on
graphs of 20 nodes, and then searches graphs of 100 by itself.
"""

import argparse
import csv
import json
import random
import tempfile
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import networkx as nx

from conceptserve_export import export
from conceptserve_runtime import ConceptModel
from conceptserve_train import TrainConfig, train

REACHED, UNREACHED = "visited next", "not yet"
CONCEPTS = ("visited", "visited_neighbour")
#: The nodes that are visited after each step, from the start alone.
Search = list[set[Hashable]]


def random_graph(size: int, draws: random.Random) -> nx.Graph:
    """A graph of one of five kinds. Some have nodes that no search can reach."""
    kinds = [
        lambda: nx.gnp_random_graph(size, draws.uniform(1.5, 6) / size, draws),
        lambda: nx.barabasi_albert_graph(size, draws.randint(1, 3), draws),
        lambda: nx.random_labeled_tree(size, seed=draws),
        lambda: nx.grid_2d_graph(size // 5, 5),
        lambda: nx.watts_strogatz_graph(size, 4, 0.2, draws),
    ]
    return draws.choice(kinds)()


def true_search(graph: nx.Graph, start: Hashable) -> Search:
    """What networkx's own breadth-first search visits."""
    layers = list(nx.bfs_layers(graph, [start]))
    return [set().union(*layers[: step + 1]) for step in range(len(layers))]


def question(graph: nx.Graph, visited: set[Hashable], asked: Hashable) -> dict[str, Any]:
    """The whole graph. Each node says whether it is visited, and whether it is the one asked of."""
    nodes = [{"id": node, "features": [node in visited, node == asked]} for node in graph]
    return {"nodes": nodes, "edges": [{"source": a, "target": b} for a, b in graph.edges]}


def write_steps(folder: Path, graphs: int, draws: random.Random) -> Path:
    """Writes a data folder. One step of each graph gives a node for each state of the concepts."""
    rows = []
    for number in range(graphs):
        graph = random_graph(20, draws)
        visited = draws.choice(true_search(graph, draws.choice(list(graph))))
        asked = {
            (node in visited, not visited.isdisjoint(graph[node])): node
            for node in draws.sample(list(graph), len(graph))
        }
        for concepts, node in asked.items():
            name, split = f"{len(rows)}.json", "train" if number % 5 else "val"
            (folder / name).write_text(json.dumps(question(graph, visited, node)))
            rows.append([name, REACHED if any(concepts) else UNREACHED, split, *map(int, concepts)])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["graph", "label", "split", *CONCEPTS], *rows])
    return folder


def build(out: Path, *, graphs: int = 600, epochs: int = 15, seed: int = 0) -> None:
    """Trains in a temporary folder, and writes the bundle to `out`."""
    # One round sees a node's neighbours. A maximum over them is the same however many they are.
    config = TrainConfig(
        family="len",
        backbone="gin-max",
        hidden_layers=(32,),
        epochs=epochs,
        learning_rate=0.01,
        seed=seed,
    )
    with tempfile.TemporaryDirectory() as scratch:
        data = write_steps(Path(scratch), graphs, random.Random(seed))
        export(train(data, Path(scratch) / "run", config), out)


def learned_search(model: ConceptModel, graph: nx.Graph, start: Hashable) -> Search:
    """Lets the model take step after step from its own last answers, until nothing changes."""
    steps: Search = [{start}]
    while len(steps) <= len(graph):
        answers = {node: model.predict(graph=question(graph, steps[-1], node)) for node in graph}
        visited = {node for node, answer in answers.items() if answer.label == REACHED}
        if visited == steps[-1]:
            break
        steps.append(visited)
    return steps


def exact_searches(bundle: Path, count: int, size: int = 100, seed: int = 0) -> int:
    """Counts the new graphs on which every step is right, and the search stops on time."""
    model, draws, exact = ConceptModel(bundle), random.Random(f"test {seed}"), 0
    for _ in range(count):
        start = draws.choice(list(graph := random_graph(size, draws)))
        exact += learned_search(model, graph, start) == true_search(graph, start)
    return exact


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Learns breadth-first search through concepts.")
    parser.add_argument("--out", type=Path, default=Path("bundles/search"), help="the bundle")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    build(options.out, seed=options.seed)
    right = exact_searches(options.out, 20, seed=options.seed)
    print(f"Wrote {options.out}. Its search is exact on {right} of 20 new graphs of 100 nodes.")
