"""Discovery on a frozen ResNet-18: planted shapes, and completeness on WBCAtt.

    python -m benchmarks.discovery WBCATT [--work FOLDER] [--draws 3] [--develop]

Each labelled concept is matched with a discovered one on the validation split, and then measured on
the test split, or with `--develop` on validation too. It exits with 1 on a missed target.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import roc_auc_score

from benchmarks.planted_shapes import DECIDING, planted_folder
from conceptserve_dataio import read_data
from conceptserve_studies._label._runs import features_of
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._training import completeness

FAMILIES = ("discovery", "senn")


def agreement(probs: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The AUC [labelled, discovered] of each pair."""
    return np.array([[roc_auc_score(each, p) for p in probs.T] for each in truth.T])


@torch.no_grad()
def measured(run: Run, folder: Path, split: str, wanted: int | None) -> dict[str, float]:
    """Matches the first `wanted` labelled concepts one to one, or else the best that there are."""
    data, network, aucs = read_data(folder), run._network, {}
    for name in dict.fromkeys(("val", split)):
        rows = data.split(name)
        h = network.neck(features_of(run, rows))
        aucs[name] = agreement(network.family.encode(h)[0].numpy(), rows.concepts[:, :wanted])
    pairs = linear_sum_assignment(np.abs(aucs["val"] - 0.5), maximize=True)
    # A concept that shows a shape's absence has found the shape.
    matched = np.where(aucs["val"][pairs] >= 0.5, aucs[split][pairs], 1 - aucs[split][pairs])

    def accuracy(logits: torch.Tensor) -> float:
        return float((logits.argmax(dim=1).numpy() == rows.labels).mean())

    figures = {
        "matched AUC": matched.mean(),
        "accuracy": accuracy(network.family.uncorrected_logits(h)),
    }
    if classifier := getattr(network.family, "classifier", None):
        theirs = accuracy(classifier.layer(h[:, : classifier.layer.in_features]))
        figures["classifier"] = theirs
        figures["completeness"] = completeness(
            figures["accuracy"], theirs, 1 / classifier.n_classes
        )
        figures["of random directions, on val"] = run.metrics["without_labels"][
            "random_completeness"
        ]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wbcatt", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/discovery"))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    split, means = "val" if options.develop else "test", {}
    sets = {
        "shapes": (planted_folder(options.work / "shapes"), len(DECIDING), len(DECIDING)),
        "wbcatt": (options.wbcatt, 10, None),
    }
    for name, (folder, count, wanted) in sets.items():
        for family in FAMILIES:
            figures = defaultdict(list)
            for draw in range(options.draws):
                config = TrainConfig(family=family, discover=count, freeze_backbone=True, seed=draw)
                run = train(folder, options.work / f"runs/{name}-{family}-{draw}", config)
                for figure, value in measured(run, folder, split, wanted).items():
                    figures[figure].append(value)
            print(f"{name}, {family}, {count} concepts:")
            for figure, values in figures.items():
                means[name, family, figure] = np.mean(values)
                print(
                    f"  {figure:<30}{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})",
                    flush=True,
                )
    targets = {
        ("shapes", "discovery", "matched AUC"): 0.85,
        ("wbcatt", "discovery", "completeness"): 0.9,
    }
    missed = [" ".join(key) for key, least in targets.items() if means[key] < least]
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
