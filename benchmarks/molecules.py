"""The default graph model on BBBP, against a random forest on Morgan fingerprints.

    python -m benchmarks.molecules BBBP.csv [--work FOLDER] [--seeds 3] [--family NAME] [--rarest]

Each seed draws its own scaffold split, which both get; with `--rarest`, all get MoleculeNet's.
`--develop` takes the validation split: only that may guide a change.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from conceptserve_dataio import LabelledData, read_data
from conceptserve_evaluate import evaluate
from conceptserve_export import export
from conceptserve_runtime._decision import Engine
from conceptserve_train import TrainConfig, train
from examples.molecules import GROUPS, write_folder


def molecules_of(data: LabelledData) -> list[Chem.Mol]:
    """Each sample's molecule, with its atoms in the order of its graph's nodes."""
    return [Chem.MolFromSmiles(json.loads(p.read_text())["graph"]["smiles"]) for p in data.graphs]


def forest_auc(fitted_on: LabelledData, tested: LabelledData, seed: int) -> float:
    """500 trees on 2,048 bits of radius 2."""
    bits = GetMorganGenerator(radius=2, fpSize=2048).GetFingerprintAsNumPy
    known, unseen = ([*map(bits, molecules_of(each))] for each in (fitted_on, tested))
    forest = RandomForestClassifier(500, random_state=seed).fit(known, fitted_on.labels)
    return roc_auc_score(tested.labels, forest.predict_proba(unseen)[:, 1])


def renumbered(graph: dict[str, Any], draws: random.Random) -> dict[str, Any]:
    """The same undirected graph with other ids, in another order, and some edges turned round."""
    nodes, edges = (draws.sample(graph[key], len(graph[key])) for key in ("nodes", "edges"))
    ids = {node["id"]: f"n{at}" for at, node in enumerate(nodes)}
    ends = (draws.sample([ids[edge["source"]], ids[edge["target"]]], 2) for edge in edges)
    return graph | {
        "nodes": [node | {"id": ids[node["id"]]} for node in nodes],
        "edges": [e | {"source": a, "target": b} for e, (a, b) in zip(edges, ends, strict=True)],
    }


def largest_changes(engine: Engine, data: LabelledData) -> tuple[float, float]:
    """How far any probability moves when a graph is renumbered, and when all run as one batch."""

    def answers(graphs: list[dict[str, Any]]) -> np.ndarray:
        encoded = engine.encode([engine.prepare(graph=json.dumps(g).encode()) for g in graphs])
        outcomes = engine.decide([engine.review(each) for each in encoded])
        return np.array([[*each.class_probs, *each.concept_probs] for each in outcomes])

    graphs, draws = [json.loads(path.read_text()) for path in data.graphs], random.Random(0)
    alone = np.vstack([answers([each]) for each in graphs])
    shuffled = np.vstack([answers([renumbered(each, draws)]) for each in graphs])
    return np.abs(shuffled - alone).max(), np.abs(answers(graphs) - alone).max()


def marks_in_groups(engine: Engine, data: LabelledData) -> tuple[float, float]:
    """How often a present group's most marked atom is one of its own; and a random atom."""
    hits = []
    for path, molecule in zip(data.graphs, molecules_of(data), strict=True):
        maps = engine.heat_maps(engine.prepare(graph=path.read_bytes())).concepts[:, 0]
        for name, marks in zip(engine.manifest.concepts, maps, strict=True):
            matches = molecule.GetSubstructMatches(GROUPS[name])
            if atoms := {atom for match in matches for atom in match}:
                hits.append((marks.max() > 0 and marks.argmax() in atoms, len(atoms) / len(marks)))
    return tuple(np.mean(hits, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/molecules"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--family", action="append")
    parser.add_argument("--rarest", action="store_true")
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split, figures = "val" if options.develop else "test", defaultdict(list)

    for seed in range(options.seeds):
        if not (
            folder := options.work / ("rarest" if options.rarest else f"drawn-{seed}")
        ).exists():
            write_folder(options.table, folder, None if options.rarest else seed)
        fitted_on, tested = map(read_data(folder).split, ("train", split))
        figures["random forest: AUC"].append(forest_auc(fitted_on, tested, seed))
        for family in options.family or ("mixcem", "cem", "cbm"):
            name = f"{folder.name}-{family}-{seed}"
            run = train(folder, options.work / "runs" / name, TrainConfig(family=family, seed=seed))
            bundle = export(run, options.work / "bundles" / name).path
            scores, engine = evaluate(bundle, folder, split=split), Engine(bundle, "cpu")
            found = {"AUC": scores.task_auc, "concept AUC": scores.concept_auc}
            changes, marks = largest_changes(engine, tested), marks_in_groups(engine, tested)
            found |= zip(("change if renumbered", "change in a batch"), changes, strict=True)
            found |= zip(("top mark in the group", "random atom in it"), marks, strict=True)
            for what, value in found.items():
                figures[f"{family}: {what}"].append(value)

    print(f"{f'On {len(tested)} {split} molecules':<36}{'mean':>10}  by seed")
    for what, values in figures.items():
        print(f"{what:<36}{np.mean(values):>10.3g} ", *(f"{value:.3g}" for value in values))


if __name__ == "__main__":
    main()
