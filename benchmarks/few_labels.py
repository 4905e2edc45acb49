"""WBCAtt with few concept labels on a frozen ResNet-18, and what `data suggest` saves.

    python -m benchmarks.few_labels DATA [--work FOLDER] [--only fifty|suggest] [--develop]

A draw keeps the concept labels of some training rows. No validation row keeps any. `--develop`
measures on the validation split: only that may guide a change. It exits with 1 on a missed target.
"""

import argparse
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from conceptserve_dataio import read_data_for
from conceptserve_evaluate._measures import Expert, concept_auc, measure
from conceptserve_runtime._decision import Mode
from conceptserve_studies._compare import CachedEncoder
from conceptserve_studies._compare._compare import ModelStore
from conceptserve_train import Run, TrainConfig, train
from conceptserve_train._data import embed_cached, folder_samples

RANDOM_SIZES = (25, 100, 125, 200, 300)
_FROZEN = {"freeze_backbone": True}


def labelled_only(source: Path, folder: Path, rows: list[int]) -> Path:
    """Writes the table with the concepts of those rows, and of the test split."""
    table = pd.read_csv(source / "labels.csv", dtype=str, keep_default_na=False)
    table["image"] = [source.resolve() / path for path in table.image]
    is_hidden = (table.split != "test") & ~table.index.isin(rows)
    table.loc[is_hidden, table.columns[3:]] = ""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def shuffled_training_rows(source: Path, draw: int) -> list[int]:
    rows = np.flatnonzero(pd.read_csv(source / "labels.csv").split == "train")
    return np.random.default_rng(draw).permutation(rows).tolist()


def fifty(source: Path, work: Path, draws: range, split: str) -> list[str]:
    """Measures bundles as they are served, and returns the targets that they miss."""
    encoder, figures = CachedEncoder(source), defaultdict(list)
    for draw in draws:
        few = labelled_only(
            source, work / f"data/50-{draw}", shuffled_training_rows(source, draw)[:50]
        )
        for name, data, fills in (
            ("all", source, True),
            ("50", few, True),
            ("50-unfilled", few, False),
        ):
            config = TrainConfig(**_FROZEN, seed=draw, fill_concepts=fills)
            model = encoder.load(ModelStore(data, work).bundle(f"{name}-{draw}", config))
            encoded = encoder.encode(model, encoder.eval_set(model, split))
            result = measure(model.engine, encoded, Mode.GUARDED, Expert(), draw)
            curve = [point.accuracy for point in result.curve]
            figures[name].append([result.concept_auc, result.concept_auc_within_classes, *curve])

    print(f"{'labelled rows':<14}concept AUC  within classes  accuracy by groups corrected")
    means = {name: np.mean(rows, axis=0) for name, rows in figures.items()}
    for name, rows in figures.items():
        for title, (auc, within, *curve) in [(name, means[name]), *(("  a draw", r) for r in rows)]:
            print(f"{title:<14}{auc:>11.3f}{within:>16.3f} ", *(f"{100 * a:.1f}" for a in curve))
    auc, _, *curve = means["50"]
    targets = {
        "concept AUC of 0.87": auc >= 0.87,
        "accuracy within 1.5 points": curve[0] >= means["all"][2] - 0.015,
        "96% fully corrected": curve[-1] >= 0.96,
        "no point below the start": min(curve) >= curve[0],
    }
    return [target for target, is_met in targets.items() if not is_met]


@torch.no_grad()
def auc_of(run: Run, source: Path, split: str) -> float:
    data, network = read_data_for(source, run._record.task).split(split), run._network
    h = embed_cached(network.backbone, folder_samples(data, run._input))
    return concept_auc(data.concepts, network.family.encode(network.neck(h))[0].numpy())


def suggested(source: Path, work: Path, draws: range, split: str) -> list[str]:
    """Adds 100 suggested rows to 25 random ones, or to none, and compares with random rows."""
    from conceptserve_studies._label import suggest_rows

    aucs = defaultdict(list)

    def trained(name: str, draw: int, rows: list[int]) -> tuple[Run, Path]:
        data = labelled_only(source, work / f"data/{name}-{draw}", rows)
        run = train(data, work / f"runs/{name}-{draw}", TrainConfig(**_FROZEN, seed=draw))
        aucs[name].append(auc_of(run, source, split))
        return run, data

    for draw in draws:
        order = shuffled_training_rows(source, draw)
        runs = {size: trained(str(size), draw, order[:size]) for size in RANDOM_SIZES}
        run, data = runs[25]
        trained("25+suggested", draw, order[:25] + suggest_rows(run, data, 100, seed=draw).rows)
        # The run lends only its frozen backbone: the labels that count are those of the data.
        nothing = labelled_only(source, work / "data/0", [])
        trained("0+suggested", draw, suggest_rows(run, nothing, 100, seed=draw).rows)

    means = {name: float(np.mean(values)) for name, values in aucs.items()}
    for name, values in aucs.items():
        print(f"{name:<14}concept AUC {means[name]:.4f} ({min(values):.4f} to {max(values):.4f})")
    by_size, missed = np.maximum.accumulate([means[str(size)] for size in RANDOM_SIZES]), []
    for start in (0, 25):
        equal = np.interp(auc := means[f"{start}+suggested"], by_size, RANDOM_SIZES) - start
        bound = "at least " * bool(auc > by_size[-1])
        print(
            f"After {start} random rows, 100 suggested ones equal {bound}{equal:.0f} random ones."
        )
        missed += [f"suggested rows after {start}"] * (auc < means[str(start + 100)])
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("reports/few-labels"))
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--only", choices=["fifty", "suggest"])
    parser.add_argument("--develop", action="store_true")
    options = parser.parse_args()
    # Other draws for development, so that no choice is fitted to the reported ones.
    first, split = (100, "val") if options.develop else (0, "test")
    missed = [
        target
        for name, part in {"fifty": fifty, "suggest": suggested}.items()
        if options.only in (None, name)
        for target in part(options.data, options.work, range(first, first + options.draws), split)
    ]
    sys.exit(f"Missed: {'; '.join(missed)}." if missed else 0)


if __name__ == "__main__":
    main()
